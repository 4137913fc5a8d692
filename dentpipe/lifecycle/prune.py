"""Deleting the results that neither a rollback nor a promotion would use."""

import time
from itertools import product
from pathlib import Path

from dentpipe.pipeline.plan import get_step_graph, get_step_results
from dentpipe.registry.registry import Registry
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.checkpoints import list_checkpoints
from dentpipe.storage.files import remove_directory
from dentpipe.storage.home import Home
from dentpipe.storage.results import list_result_paths
from dentpipe.storage.scans import StoredScan, list_all_scans
from dentpipe.tasks.registry import list_tasks

MAX_CHECKPOINT_AGE_DAYS = 7


def prune_results(home: Home, *, dry_run: bool = False) -> dict[str, int]:
    """Delete obsolete results and checkpoints. Scans, labels, versions and the history are always kept."""
    registry = Registry(home)
    with home.lock():
        kept_versions = {name: _list_retained_versions(registry, name) for name in registry.sync_champions()}
        result_sizes = []
        for scan in list_all_scans(home):
            with home.lock_patient(scan.record.patient):
                paths = _list_obsolete_results(scan, kept_versions)
                result_sizes += [_remove_path(path, dry_run) for path in paths]
    cutoff_time = time.time() - MAX_CHECKPOINT_AGE_DAYS * 86400
    directories = [checkpoint.directory for checkpoint in list_checkpoints(home)]
    sizes = [_remove_path(path, dry_run) for path in directories if path.stat().st_mtime < cutoff_time]
    return {"results": len(result_sizes), "checkpoints": len(sizes), "bytes": sum(result_sizes + sizes)}


def _list_retained_versions(registry: Registry, name: str) -> list[ModelVersion]:
    """Return the last two champions, and the versions after the older of them that were never champions."""
    history = registry.get_champion_history(name)
    older, recent = history[:-2], history[-2:]
    return [
        version
        for version in registry.list_versions(name)
        if version.version in recent or (version.version > recent[0] and version.version not in older)
    ]


def _list_obsolete_results(scan: StoredScan, retained: dict[str, list[ModelVersion]]) -> list[Path]:
    """Results of steps that are not in the graph, such as those of an uninstalled task, are kept."""
    required = {
        result.name
        for versions in product(*(retained[task.name] for task in list_tasks(scan.record.modality)))
        for result in get_step_results(scan, {version.name: version for version in versions}).values()
    }
    paths, steps = list_result_paths(scan), get_step_graph()
    return [path for path, name in paths.items() if name not in required and name.rpartition("-")[0] in steps]


def _remove_path(path: Path, dry_run: bool) -> int:
    """Delete a file or directory, and return its size in bytes."""
    size_bytes = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
    if not dry_run:
        (remove_directory if path.is_dir() else Path.unlink)(path)
    return size_bytes
