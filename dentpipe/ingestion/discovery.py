"""Group a file listing into scans, each with its manifest row and label files."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from dentpipe.errors import DentpipeError
from dentpipe.imaging.formats import strip_extension
from dentpipe.ingestion import files
from dentpipe.ingestion.file_types import FileMetadata, FileRole, read_file_metadata
from dentpipe.ingestion.files import FileListing, MetadataCache, SkipReason, SourceFile
from dentpipe.ingestion.labels.matching import LabelMatcher
from dentpipe.ingestion.manifest import MANIFEST_NAMES, apply_manifests
from dentpipe.ingestion.source import ScanSource

_VIEWER_DIRECTORY = re.compile(r"/(ihe_pdi|[^/]*viewer[^/]*)/", re.IGNORECASE)


@dataclass
class DiscoveryResult:
    sources: list[ScanSource] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    skipped_files: list[tuple[SourceFile, str]] = field(default_factory=list)
    unpaired_labels: list[SourceFile] = field(default_factory=list)
    manifests: list[SourceFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def skip_file(self, file: SourceFile, reason: str) -> None:
        self.skipped[reason] += 1
        self.skipped_files.append((file, reason))


@dataclass
class _SliceGroup:
    """The slices of one series; before merging, those in one directory."""

    metadata: FileMetadata
    files: list[SourceFile] = field(default_factory=list)
    position_keys: set[str] = field(default_factory=set)


@contextmanager
def discover_scans(paths: Iterable[Path]) -> Iterator[DiscoveryResult]:
    """Yield the scans under `paths`, uniquely named and readable inside the context. Needs no home."""
    with tempfile.TemporaryDirectory() as temp_directory, ExitStack() as open_zips:
        sources: dict[tuple[str, str], ScanSource] = {}
        result, walker = DiscoveryResult(), files.FileWalker(Path(temp_directory), open_zips)
        roots = files.collapse_to_directories(paths)
        for root in roots:
            if not root.exists():
                raise DentpipeError(f"{root} does not exist.")
            root_result = find_scans(walker.walk(root))
            for source in root_result.sources:
                if previous_source := sources.get(
                    (source.path, source.series_key)
                ):  # As in `predict ct/*.dcm`.
                    source.files = list(
                        {file.path: file for file in previous_source.files + source.files}.values()
                    )
                sources[source.path, source.series_key] = source
            result.skipped += root_result.skipped
            result.manifests += root_result.manifests
        ancestor_files = walker.list_ancestor_files(roots, MANIFEST_NAMES)
        result.notes = apply_manifests(
            result.manifests, ancestor_files, [sources[key] for key in sorted(sources)]
        )
        result.sources = list(sources.values())
        _assign_unique_names(result.sources)
        yield result


def find_scans(listing: FileListing, cache: MetadataCache = files.compute_uncached) -> DiscoveryResult:
    """Classify the files as scans, labels, manifests or skipped files. Manifests are not applied."""
    result, matcher = DiscoveryResult(skipped=listing.skipped.copy()), LabelMatcher(listing)
    groups: dict[tuple[str, str], _SliceGroup] = {}
    is_disc = any(file.name.upper() == "DICOMDIR" for file in listing.files)
    for file in listing.files:
        if file.name.lower() in MANIFEST_NAMES:
            result.manifests.append(file)
            continue
        if matcher.register_by_name(file):
            continue
        metadata = FileMetadata(*cache(file, partial(read_file_metadata, file)))
        is_unknown_root = metadata.detail == SkipReason.UNKNOWN_FORMAT and file.path == listing.root
        if metadata.role in (FileRole.SEG, FileRole.COCO):
            matcher.register_by_reference(file, metadata)
        elif metadata.role == FileRole.SLICE:
            group = groups.setdefault((metadata.series_key, file.directory), _SliceGroup(metadata))
            group.files.append(file)
            group.position_keys.add(metadata.position_key)
        elif metadata.role == FileRole.SKIPPED and not is_unknown_root:
            result.skip_file(file, metadata.detail)
        elif is_disc and not metadata.uid and _VIEWER_DIRECTORY.search(file.path, len(listing.root)):
            result.skip_file(file, SkipReason.VIEWER_IMAGE)
        else:
            file_format = metadata.detail if metadata.role == FileRole.IMAGE else ""
            result.sources.append(ScanSource(file.path, [file], file_format, uid=metadata.uid))
    for group in _merge_slice_groups(groups.values()):
        first_metadata = group.metadata
        source = ScanSource(
            group.files[0].directory,
            group.files,
            first_metadata.detail,
            first_metadata.series_key,
            first_metadata.uid,
        )
        source.is_pending = any(file.directory in listing.pending_directories for file in group.files)
        result.sources.append(source)
    result.sources += [ScanSource(file.path, [file], error=error) for file, error in listing.unreadable]
    for source in result.sources:
        source.is_pending |= any(file.is_recently_modified for file in source.files)
    result.sources.sort(key=lambda source: (source.path, source.series_key))
    result.unpaired_labels = matcher.assign_labels(result.sources)
    return result


def _merge_slice_groups(groups: Iterable[_SliceGroup]) -> list[_SliceGroup]:
    """Merge a series that spans directories. Groups that share a slice position are separate copies."""
    merged_groups: dict[tuple[str, str], list[_SliceGroup]] = defaultdict(list)
    for group in groups:
        candidates = merged_groups[group.metadata.series_key, group.metadata.grid_key]
        target = next(
            (candidate for candidate in candidates if not candidate.position_keys & group.position_keys), None
        )
        if target and group.metadata.uid:
            target.files += group.files
            target.position_keys |= group.position_keys
        else:
            candidates.append(group)
    return [group for candidates in merged_groups.values() for group in candidates]


def _assign_unique_names(sources: list[ScanSource]) -> None:
    """Resolve name collisions by adding the extension, then parent directories, then a number."""

    def build_name(source: ScanSource, depth: int) -> str:
        path_parts = Path(source.path).parts[1:] or ("scan",)
        if depth == 0:
            return (
                path_parts[-1].removesuffix(".zip") if source.series_key else strip_extension(path_parts[-1])
            )
        return "-".join(path_parts[-depth:])

    depths = dict.fromkeys((source.path for source in sources), 0)
    while True:
        paths_by_name = defaultdict(set)
        for source in sources:
            source.name = build_name(source, depths[source.path])
            paths_by_name[source.name.casefold()].add(source.path)
        colliding_paths = [path for paths in paths_by_name.values() if len(paths) > 1 for path in paths]
        if not (extendable_paths := [path for path in colliding_paths if depths[path] < path.count("/")]):
            break
        for path in extendable_paths:
            depths[path] += 1
    name_counts = Counter(source.name.casefold() for source in sources)
    for source in sources:
        if name_counts[source.name.casefold()] > 1:
            candidates = (f"{source.name}-{number}" for number in count(1))
            source.name = next(name for name in candidates if name.casefold() not in name_counts)
            name_counts[source.name.casefold()] = 1
