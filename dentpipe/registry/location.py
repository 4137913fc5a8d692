"""The location of MLflow's state: MLFLOW_TRACKING_URI if it is set, otherwise the home."""

import os
from pathlib import Path
from urllib.parse import quote

from dentpipe.storage.files import create_atomic_file, read_json, write_json
from dentpipe.storage.home import Home


def get_remote_tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def get_tracking_uri(home: Home) -> str:
    return get_remote_tracking_uri() or _build_sqlite_uri(home.mlflow_database)


def get_artifact_root(home: Home) -> str:
    return home.mlflow_artifacts_directory.as_uri()


def create_database(home: Home) -> None:
    """Atomic, because MLflow cannot complete a partly created schema."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if not home.mlflow_database.exists():
        with create_atomic_file(home.mlflow_database) as temp_path:
            SqlAlchemyStore(_build_sqlite_uri(temp_path), get_artifact_root(home)).engine.dispose()


def relocate_artifact_uris(home: Home) -> None:
    """Rewrite the artifact URIs of a moved home. Uses MLflow's ORM, because its client has no setter."""
    from mlflow.store.model_registry.dbmodels.models import SqlModelVersion
    from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlLoggedModel, SqlRun
    from sqlalchemy import NullPool, create_engine, func, update

    old_root, new_root = read_json(home.mlflow_root_marker_path), get_artifact_root(home)
    if old_root == new_root:
        return
    if old_root and home.mlflow_database.exists():
        columns = [SqlExperiment.artifact_location, SqlRun.artifact_uri, SqlLoggedModel.artifact_location]
        engine = create_engine(get_tracking_uri(home), poolclass=NullPool)
        with engine.begin() as connection:
            for column in [*columns, SqlModelVersion.source, SqlModelVersion.storage_location]:
                statement = update(column.class_).where(func.instr(column, old_root) == 1)
                connection.execute(statement.values({column: func.replace(column, old_root, new_root)}))
    write_json(home.mlflow_root_marker_path, new_root)


def _build_sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database), safe='/ ')}"
