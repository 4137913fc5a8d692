"""The current champions, without the seconds that importing MLflow takes when nothing has changed."""

from dentpipe import __version__
from dentpipe.registry.location import get_remote_tracking_uri
from dentpipe.resources import compute_files_hash
from dentpipe.storage.champions import ModelSet, read_champions
from dentpipe.storage.files import compute_fingerprint, list_entries, read_json, write_json
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_tasks


def resolve_champions(home: Home) -> ModelSet:
    """Call `Registry.sync_champions`, unless MLflow is local and the fingerprint is that of the last sync."""
    if get_remote_tracking_uri():
        return _sync_registry(home)
    with home.lock("registry"):
        for _ in range(2):  # A sync is recorded only if nothing changed during it, its own writes included.
            if (fingerprint := _compute_sync_fingerprint(home)) == read_json(home.mlflow_sync_marker_path):
                break
            _sync_registry(home)
            if _compute_sync_fingerprint(home) == fingerprint:
                write_json(home.mlflow_sync_marker_path, fingerprint)
        return read_champions(home)


def _sync_registry(home: Home) -> ModelSet:
    from dentpipe.registry.registry import Registry

    return Registry(home).sync_champions()


def _compute_sync_fingerprint(home: Home) -> str:
    """Hash all that a sync reads or writes. Every commit to MLflow's database changes its mtime."""
    paths = [path for task in get_tasks().values() for root in task.pretrained for path in root.iterdir()]
    files_hash = compute_files_hash([home.champions_path, home.registry_cache_path, *paths])
    stat = home.mlflow_database.stat() if home.mlflow_database.exists() else None
    database_stat = stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns)
    model_names = [*get_tasks(), *list_entries(home.models_directory)]
    return compute_fingerprint(__version__, str(home.root), model_names, files_hash, database_stat)
