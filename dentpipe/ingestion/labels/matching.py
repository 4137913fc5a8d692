"""Identify label files, and match each to its scan."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from dentpipe.imaging.formats import RASTER_FORMATS, VOLUME_FORMATS, get_format_from_name, strip_extension
from dentpipe.ingestion.file_types import FileMetadata, FileRole
from dentpipe.ingestion.files import FileListing, SourceFile
from dentpipe.ingestion.labels.names import get_task_mask_kinds
from dentpipe.ingestion.manifest import filter_sources_under
from dentpipe.ingestion.source import LabelFile, LabelFormat, ScanSource

CLASS_NAME_FILES = ("dataset.json", "data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
_POINTS_SUFFIX = ".points.csv"
_IMAGE_DIRECTORY = re.compile(r"(?<=/)images(tr|ts|val)?/", re.IGNORECASE)
_GENERIC_QUALIFIERS = ("masks", "labels", "segmentations")  # Other label directories need a sibling `images`.
_LABEL_SUFFIX = re.compile(r"[._-](mask|labels?|seg|teeth|caries)$", re.IGNORECASE)


class LabelMatcher:
    def __init__(self, listing: FileListing) -> None:
        self._root, files = listing.root, listing.files
        self._name_files = {file.directory: file for file in files if file.name.lower() in CLASS_NAME_FILES}
        directories = {f"{file.directory}/" for file in files}
        matches = (match for directory in directories for match in _IMAGE_DIRECTORY.finditer(directory))
        self._image_parents = {match.string[: match.start()] for match in matches}
        self._stems = {strip_extension(file.path) for file in files if get_format_from_name(file.name)}
        self._stems |= {directory[:-1] for directory in directories}
        qualifiers = "|".join([*_GENERIC_QUALIFIERS, "teeth|caries", *map(re.escape, get_task_mask_kinds())])
        self._directory_pattern = re.compile(rf"(?<=/)({qualifiers})(tr|ts|val)?/", re.IGNORECASE)
        self._by_name: list[tuple[list[str], LabelFile]] = []
        self._by_reference: list[tuple[SourceFile, FileMetadata]] = []
        self._parse_directory_cached = lru_cache(maxsize=64)(self._parse_directory)

    def register_by_name(self, file: SourceFile) -> bool:
        """Register `file` and return True if its path identifies it as labels or class names."""
        if (name := file.name.lower()) in CLASS_NAME_FILES:
            return True
        qualifier, scan_directory = self._parse_directory_cached(file.directory)
        if name.endswith(_POINTS_SUFFIX):
            label_format, stem = LabelFormat.POINTS, file.name[: -len(_POINTS_SUFFIX)]
        elif name.endswith(".txt") and (qualifier or self._is_yolo_beside_image(file)):
            label_format, stem = LabelFormat.YOLO, file.name[:-4]
        elif get_format_from_name(name) in RASTER_FORMATS + VOLUME_FORMATS:
            label_format, stem = LabelFormat.MASK, strip_extension(file.name)
        else:
            return False
        match_keys = [_get_match_key(f"{scan_directory}/{stem}")]
        if suffix := _LABEL_SUFFIX.search(stem):
            match_keys.append(_get_match_key(f"{scan_directory}/{stem[: suffix.start()]}"))
            if not qualifier and f"{file.directory}/{stem[: suffix.start()]}" in self._stems:
                qualifier = suffix[1].lower()
        if label_format is LabelFormat.MASK and not qualifier and not name.endswith(".seg.nrrd"):
            return False
        self._by_name.append(
            (match_keys, LabelFile(file, label_format, self._find_names_file(file), qualifier))
        )
        return True

    def register_by_reference(self, file: SourceFile, metadata: FileMetadata) -> None:
        """Register a SEG or COCO file, which lists its scans."""
        self._by_reference.append((file, metadata))

    def assign_labels(self, sources: list[ScanSource]) -> list[SourceFile]:
        """Set the `labels` of `sources`, which must be sorted by path. Return the unmatched label files."""
        unmatched_files: list[SourceFile] = []
        if not self._by_name and not self._by_reference:
            return unmatched_files
        by_key, by_uid = defaultdict(list), defaultdict(list)
        for source in sources:
            stem = source.path.removesuffix(".zip") if source.series_key else strip_extension(source.path)
            for key in set(map(_get_match_key, (stem, stem.removesuffix("_0000")))):  # nnU-Net's channel.
                by_key[key].append(source)
            by_uid[source.uid].append(source)
        for match_keys, label in self._by_name:
            matches = next((by_key[key] for key in match_keys if key in by_key), [])
            if len(matches) == 1:
                matches[0].labels += (label,)
            else:
                unmatched_files.append(label.file)
        for file, metadata in self._by_reference:
            if metadata.role == FileRole.SEG:
                source_pairs = [(source, "") for uid in metadata.references for source in by_uid.get(uid, [])]
            else:
                source_pairs = list(_match_coco_images(file.directory, metadata.references, sources))
            for source, name in source_pairs:
                source.labels += (LabelFile(file, LabelFormat(metadata.role), qualifier=name),)
            if not source_pairs:
                unmatched_files.append(file)
        return unmatched_files

    def _parse_directory(self, directory: str) -> tuple[str, str]:
        """Return the qualifier of a label directory ("" for any other), and the directory of its scans."""
        for match in self._directory_pattern.finditer(f"{directory}/", len(self._root)):
            qualifier, parent = match[1].lower(), directory[: match.start()]
            if qualifier in _GENERIC_QUALIFIERS or parent in self._image_parents:
                return qualifier, f"{parent}images{match[2] or ''}/{directory[match.end() :]}".rstrip("/")
        return "", directory

    def _find_names_file(self, file: SourceFile) -> SourceFile | None:
        directory = file.directory
        while directory and directory not in self._name_files:
            directory = directory.rpartition("/")[0]
        return self._name_files.get(directory)

    def _is_yolo_beside_image(self, file: SourceFile) -> bool:
        names_file = self._find_names_file(file)
        return bool(names_file and not names_file.name.endswith(".json") and file.path[:-4] in self._stems)


def _get_match_key(stem: str) -> str:
    """Return the same key for `a/images/x` and `a/x`."""
    return _IMAGE_DIRECTORY.sub(lambda match: f"{match[1].lower()}/" if match[1] else "", stem)


def _match_coco_images(
    directory: str, names: Sequence[str], sources: list[ScanSource]
) -> Iterator[tuple[ScanSource, str]]:
    """Match each of `names` by relative path, or else by a base name that is unique in the dataset."""
    root = re.sub(r"/(annotations|labels)$", "", directory, flags=re.IGNORECASE)
    by_name = defaultdict(list)
    for source in filter_sources_under(root, sources):
        by_name[posixpath.basename(source.path)].append(source)
    paths = {name: name.replace("\\", "/") for name in names}
    name_counts = Counter(map(posixpath.basename, paths.values()))
    for name, path in paths.items():
        target_paths = {
            posixpath.normpath(f"{parent}/{path}") for parent in (directory, root, f"{root}/images")
        }
        candidates = (source for target in target_paths for source in filter_sources_under(target, sources))
        matches = [source for source in candidates if source.path in target_paths]
        if not matches and name_counts[base_name := posixpath.basename(path)] == 1:
            matches = by_name[base_name]
        if len(matches) == 1:
            yield matches[0], name
