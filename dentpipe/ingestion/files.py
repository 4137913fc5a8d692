"""List the files under a path, including zip members."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.imaging.formats import get_format_from_name, strip_extension, wrap_parse_errors
from dentpipe.ingestion.zips import EXTRACT_REMEDIATION, ExtractionCache, ZipArchive, is_zip
from dentpipe.prediction import SUMMARY_FILENAME, list_output_filenames
from dentpipe.storage.home import MARKER_FILENAME
from dentpipe.tasks.spec import OVERVIEW_FILENAME

MAX_FILES = 1_000_000
MAX_ZIP_BYTES = 100 * 10**9
MAX_ZIP_RATIO = 200  # Applies to zips that expand to more than SMALL_ZIP_BYTES.
SMALL_ZIP_BYTES = 100 * 10**6
MAX_ZIP_DEPTH = 2
SYSTEM_NAME_PREFIXES = (".", "__MACOSX", "~$", "$RECYCLE.BIN", "System Volume Information", "lost+found")


class SkipReason(StrEnum):
    """The values are stable codes: they are cached, and are the keys of `skipped` in JSON output."""

    UNKNOWN_FORMAT = "not a scan in a known format"
    UNSUPPORTED_ARCHIVE = "archive that is no zip (unpack it first)"
    UNSUPPORTED_IMAGE = "picture in another format (export it as PNG or DICOM)"
    SPREADSHEET = "spreadsheet not named manifest.csv or manifest.xlsx"
    INVALID_COCO = "JSON that is not valid COCO"
    VIEWER_IMAGE = "picture of a disc's viewer"
    OUTPUT_DIRECTORY = "folder of dentpipe's own output"
    SYSTEM_FILE = "hidden or system file"
    SPECIAL_FILE = "broken link or special file"


class Archive(Protocol):
    def fetch_member(self, member: str) -> Path:
        """Return the path of a local copy of `member`."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: str
    """Absolute. A zip is a path component, like a directory."""
    signature: str
    """The size, followed by values that change with the content."""
    is_recently_modified: bool = False
    archive: Archive | None = None
    member: str = ""

    @property
    def directory(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def size(self) -> int:
        return int(self.signature.split()[0])

    def get_local_path(self) -> Path:
        return self.archive.fetch_member(self.member) if self.archive else Path(self.path)


type MetadataCache = Callable[[SourceFile, Callable[[], Any]], Any]
"""Returns the function's result, and calls it only if the file is new or has changed."""


def compute_uncached(file: SourceFile, compute: Callable[[], Any]) -> Any:
    return compute()


@dataclass
class FileListing:
    root: str
    files: list[SourceFile] = field(default_factory=list)
    unreadable: list[tuple[SourceFile, UnusableScanError]] = field(default_factory=list)
    pending_directories: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)


@dataclass
class FileWalker:
    """Lists paths. Zip members are readable until `open_zips` is closed and `temp_directory` is removed."""

    temp_directory: Path
    open_zips: ExitStack
    cache: MetadataCache = compute_uncached
    debounce_seconds: float = 0

    def __post_init__(self) -> None:
        self._extraction_cache = ExtractionCache(self.temp_directory)

    def walk(self, path: Path) -> FileListing:
        listing = FileListing(os.path.abspath(path))  # noqa: PTH100  (symlinks are not resolved)
        root = Path(listing.root)
        if root.is_dir():
            self._add_directory(listing, listing.root, set())
        elif root.is_file():
            self._add_file(listing, self._build_file(listing.root, root.stat()))
        else:
            raise DentpipeError("The path is not a file or directory. Check its spelling.")
        if (points_path := root.parent / f"{strip_extension(root.name)}.points.csv").is_file():
            listing.files.append(self._build_file(str(points_path), points_path.stat()))
        return listing

    def list_ancestor_files(self, roots: Iterable[Path], names: Collection[str]) -> list[SourceFile]:
        return [self._build_file(path, stat) for path, stat in find_ancestor_files(roots, names)]

    def _build_file(self, path: str, stat: os.stat_result) -> SourceFile:
        signature = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        return SourceFile(path, signature, self._is_recently_modified(stat))

    def _is_recently_modified(self, stat: os.stat_result) -> bool:
        return abs(time.time() - stat.st_ctime) < self.debounce_seconds  # Copies can preserve mtime.

    def _add_directory(self, listing: FileListing, directory: str, visited: set[tuple[int, int]]) -> None:
        try:
            with wrap_parse_errors("The directory cannot be read."), os.scandir(directory) as iterator:
                entries, stat = {entry.name: entry for entry in iterator}, Path(directory).stat()
        except UnusableScanError as error:
            listing.unreadable.append((SourceFile(directory, ""), error))
            return
        if (stat.st_dev, stat.st_ino) in visited:
            return
        visited.add((stat.st_dev, stat.st_ino))
        if MARKER_FILENAME in entries or {SUMMARY_FILENAME, OVERVIEW_FILENAME} <= entries.keys():
            listing.skipped[SkipReason.OUTPUT_DIRECTORY] += 1
            if MARKER_FILENAME in entries:
                return
            # `predict ct --out .` writes into the directory of the series.
            entries = {name: entries[name] for name in entries.keys() - list_output_filenames()}
        if self._is_recently_modified(stat):
            listing.pending_directories.add(directory)
        for name, entry in sorted(entries.items()):
            if name.startswith(SYSTEM_NAME_PREFIXES):
                listing.skipped[SkipReason.SYSTEM_FILE] += 1
            elif entry.is_dir():
                self._add_directory(listing, entry.path, visited)
            else:
                try:
                    if not entry.is_file():
                        raise FileNotFoundError
                    self._add_file(listing, self._build_file(entry.path, entry.stat()))
                except FileNotFoundError:
                    listing.skipped[SkipReason.SPECIAL_FILE] += 1

    def _add_file(self, listing: FileListing, file: SourceFile) -> None:
        if file.is_recently_modified:
            listing.pending_directories.add(file.directory)
        if not is_zip(file.path):
            listing.files.append(file)
        else:
            max_bytes = min(max(MAX_ZIP_RATIO * file.size, SMALL_ZIP_BYTES), MAX_ZIP_BYTES)
            try:
                listing.files += self._list_zip_members(file, max_bytes, 1)[0]
            except UnusableScanError as error:
                listing.unreadable.append((file, error))
        if len(listing.files) > MAX_FILES:
            raise DentpipeError(f"The path has over {MAX_FILES:,} files. Ingest each subdirectory.")

    def _list_zip_members(self, file: SourceFile, max_bytes: int, depth: int) -> tuple[list[SourceFile], int]:
        """Return the files in a zip and its nested zips, and `max_bytes` minus their uncompressed size."""
        if depth > MAX_ZIP_DEPTH:
            raise UnusableScanError(f"The zip is over {MAX_ZIP_DEPTH} zips deep.", EXTRACT_REMEDIATION)
        archive = ZipArchive(file.get_local_path, self._extraction_cache, self.open_zips)
        members = self.cache(file, archive.list_members)
        max_bytes -= sum(size for _, size, _ in members)
        if max_bytes < 0 or len(members) > MAX_FILES:
            limits_text = (
                f"{MAX_ZIP_RATIO} times its size, {MAX_ZIP_BYTES // 10**9} GB or {MAX_FILES:,} files"
            )
            raise UnusableScanError(f"The zip expands past the limit: {limits_text}.", EXTRACT_REMEDIATION)
        files = []
        for member, size, checksum in sorted(members):
            path_parts = [part for part in re.split(r"[/\\]", _decode_member_name(member)) if part != "."]
            if ".." in path_parts or not path_parts[0]:
                raise UnusableScanError("The zip has a member path outside its root.", EXTRACT_REMEDIATION)
            if not any(part.startswith(SYSTEM_NAME_PREFIXES) for part in path_parts):
                path = "/".join([file.path, *path_parts])
                member_file = SourceFile(
                    path, f"{size} {checksum}", file.is_recently_modified, archive, member
                )
                if is_zip(member):
                    nested_files, max_bytes = self._list_zip_members(member_file, max_bytes, depth + 1)
                    files += nested_files
                else:
                    files.append(member_file)
        return files, max_bytes


def find_ancestor_files(roots: Iterable[Path], names: Collection[str]) -> list[tuple[str, os.stat_result]]:
    """Return the files with the lower-case `names` in the ancestor directories of the absolute `roots`."""
    files = []
    for directory in {directory for root in roots for directory in root.parents}:
        with suppress(OSError), os.scandir(directory) as entries:  # The user may lack read permission.
            matches = (entry for entry in entries if entry.name.lower() in names and entry.is_file())
            files += [(entry.path, entry.stat()) for entry in matches]
    return sorted(files)


def collapse_to_directories(paths: Iterable[Path]) -> list[Path]:
    """Make `paths` absolute, and replace all entries of a directory with it: `scans/*` becomes `scans`."""
    by_parent = defaultdict(list)
    for path in map(Path, dict.fromkeys(map(os.path.abspath, paths))):
        by_parent[path.parent].append(path)
    for parent, children in by_parent.items():
        with suppress(OSError):
            if len(children) > 1 and _filter_visible(children) == _filter_visible(parent.iterdir()):
                hidden_paths = [path for path in children if path.name.startswith(SYSTEM_NAME_PREFIXES)]
                children[:] = [parent, *(path for path in hidden_paths if get_format_from_name(path.name))]
    return [path for children in by_parent.values() for path in children]


def _filter_visible(paths: Iterable[Path]) -> set[Path]:
    return {path for path in paths if not path.name.startswith(SYSTEM_NAME_PREFIXES)}


def _decode_member_name(member: str) -> str:
    """macOS writes UTF-8 names without the UTF-8 flag, which `zipfile` decodes as code page 437."""
    with suppress(UnicodeError):
        return member.encode("cp437").decode()
    return member
