"""Change detection for the inbox."""

import os
from contextlib import suppress
from pathlib import Path

from dentpipe.ingestion.files import SYSTEM_NAME_PREFIXES, find_ancestor_files
from dentpipe.ingestion.manifest import MANIFEST_NAMES
from dentpipe.storage.files import compute_fingerprint, list_entries, read_json, write_json
from dentpipe.storage.home import Home

type FileStats = list[tuple[str, int, int]]
"""Each file's path, size and ctime in nanoseconds."""


def list_changed_cohorts(home: Home) -> dict[str, FileStats]:
    """Return the cohorts whose files, or manifests in parent directories, changed since `mark_ingested`."""
    fingerprints, inbox = read_json(home.inbox_state_path) or {}, home.inbox_directory
    directories = [inbox / name for name in list_entries(inbox) if (inbox / name).is_dir()]
    manifests = find_ancestor_files(directories, MANIFEST_NAMES)
    manifest_stats = [(path, stat.st_size, stat.st_ctime_ns) for path, stat in manifests]
    cohorts = {path.name: stats + manifest_stats for path in directories if (stats := _stat_files(path))}
    return {
        name: stats for name, stats in cohorts.items() if fingerprints.get(name) != compute_fingerprint(stats)
    }


def mark_ingested(home: Home, cohort: str, stats: FileStats) -> None:
    fingerprints = read_json(home.inbox_state_path) or {}
    write_json(home.inbox_state_path, fingerprints | {cohort: compute_fingerprint(stats)})


def has_unassigned_files(home: Home) -> bool:
    """Return whether the inbox root contains a file, other than a manifest, that belongs to no cohort."""
    filenames = [path.name for path in home.inbox_directory.glob("[!.]*") if path.is_file()]
    filenames = [name for name in filenames if not name.startswith(SYSTEM_NAME_PREFIXES)]
    return any(name.lower() not in MANIFEST_NAMES for name in filenames)


def _stat_files(directory: Path) -> FileStats:
    file_stats = []
    for parent, _, filenames in os.walk(directory):
        relative_parent = os.path.relpath(parent, directory)
        for name in filenames:
            with suppress(OSError):  # It may be deleted concurrently.
                stat = os.stat(f"{parent}/{name}")  # noqa: PTH116  (a Path costs more than the call)
                file_stats.append((f"{relative_parent}/{name}", stat.st_size, stat.st_ctime_ns))
    return sorted(file_stats)
