"""Atomic writes, directory listings and JSON files."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any


@contextmanager
def _create_temp_path(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as temp_directory:
        yield Path(temp_directory) / path.name


@contextmanager
def create_atomic_file(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, which replaces `path` if the block raises no exception."""
    with _create_temp_path(path) as temp_path:
        yield temp_path
        _fsync_file(temp_path)
        temp_path.replace(path)


@contextmanager
def create_atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory, which is renamed to `path` unless another writer has created it."""
    with _create_temp_path(path) as temp_path:
        temp_path.mkdir()
        yield temp_path
        for file in filter(Path.is_file, temp_path.rglob("*")):
            _fsync_file(file)
        try:
            temp_path.rename(path)
        except OSError:
            if not path.is_dir():
                raise


def remove_directory(path: Path) -> None:
    """Rename `path` to a hidden name before deleting it, so that no reader sees it partly deleted."""
    if path.exists():
        shutil.rmtree(path.replace(tempfile.mkdtemp(prefix=".", dir=path.parent)))


def remove_partial_writes(directory: Path) -> None:
    """Delete the temporary directories of killed writers. `directory` must have no active writer."""
    for temp_directory in directory.glob(".*"):
        shutil.rmtree(temp_directory, ignore_errors=True)


def _fsync_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def list_entries(directory: Path | str) -> list[str]:
    """Return the sorted non-hidden names in `directory`, or [] if it does not exist."""
    try:
        return sorted([name for name in os.listdir(directory) if name[0] != "."])  # noqa: PTH208
    except FileNotFoundError:
        return []


def write_json(path: Path, value: object) -> None:
    with create_atomic_file(path) as temp_path:
        temp_path.write_text(json.dumps(value))


def read_text(path: Path | str) -> str:
    """Read a small file without buffering or `pathlib`, which would double the cost."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read().decode()


def read_json(path: Path | str) -> Any:
    """Return the parsed file, or None if it does not exist."""
    try:
        return json.loads(read_text(path))
    except FileNotFoundError:
        return None


def compute_fingerprint(*parts: object) -> str:
    """Return a 64-bit hexadecimal hash of JSON-serializable `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
