"""Extract zip members on demand, into a temporary directory of bounded size."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from shutil import copyfileobj
from uuid import uuid4
from zipfile import ZipFile

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import RECOPY_REMEDIATION, strip_extension, wrap_parse_errors

MAX_EXTRACTED_BYTES = 4 * 10**9
"""The size of the extraction cache, which must hold the largest series."""
EXTRACT_REMEDIATION = "Extract it manually if you trust it."


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


class ExtractionCache:
    """A directory of extracted files with LRU eviction."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._total_bytes = directory, 0
        self._sizes: OrderedDict[Path, int] = OrderedDict()

    def record_access(self, path: Path) -> None:
        size = path.stat().st_size
        self._total_bytes += size - self._sizes.pop(path, 0)
        while self._total_bytes > MAX_EXTRACTED_BYTES and self._sizes:
            evicted_path, evicted_size = self._sizes.popitem(last=False)
            evicted_path.unlink()
            self._total_bytes -= evicted_size
        self._sizes[path] = size


class ZipArchive:
    """Members are extracted under random names, so none can escape the cache directory."""

    def __init__(self, get_path: Callable[[], Path], cache: ExtractionCache, open_zips: ExitStack) -> None:
        self._get_path, self._cache, self._open_zips = get_path, cache, open_zips
        self._member_paths: dict[str, Path] = {}
        self._zip_file: ZipFile | None = None

    def list_members(self) -> list[tuple[str, int, int]]:
        """Return the name, size and CRC of each file."""
        with wrap_parse_errors("The zip is truncated or corrupt."), ZipFile(self._get_path()) as archive:
            zip_infos = [info for info in archive.infolist() if not info.is_dir()]
        if any(info.flag_bits & 1 for info in zip_infos):
            raise UnusableScanError("The zip is password-protected.", EXTRACT_REMEDIATION)
        return [(info.filename, info.file_size, info.CRC) for info in zip_infos]

    def fetch_member(self, member: str) -> Path:
        path = self._member_paths.get(member)
        if not (path and path.exists()):
            path = self._member_paths[member] = self._extract_member(member)
        if not is_zip(member):  # A large nested zip would evict the series that is being read from it.
            self._cache.record_access(path)
        return path

    def _extract_member(self, member: str) -> Path:
        path = self._cache.directory / (uuid4().hex + member[len(strip_extension(member)) :])
        path.touch(0o600)
        with wrap_parse_errors("The zip is corrupt or uses an unsupported compression.", EXTRACT_REMEDIATION):
            member_file = self._open_archive().open(member)
        with member_file, path.open("wb") as target:
            try:
                copyfileobj(member_file, target)
            except OSError:  # Such as a full disk: the zip itself is valid.
                raise
            except Exception:
                raise UnusableScanError("The zip is corrupt.", RECOPY_REMEDIATION) from None
        return path

    def _open_archive(self) -> ZipFile:
        """Keep only the most recently used zip open, since a path can contain thousands."""
        if self._zip_file is None or self._zip_file.fp is None:
            path = self._get_path()
            self._open_zips.close()
            self._zip_file = self._open_zips.enter_context(ZipFile(path))
        return self._zip_file
