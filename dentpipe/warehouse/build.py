"""The dbt build. It writes a new file and then replaces the warehouse, since a reader would lock dbt out."""

import shutil
from contextlib import chdir
from importlib.metadata import version
from typing import TYPE_CHECKING

from dentpipe.pipeline.status import StoreStatus, load_store_status
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import compute_fingerprint, create_atomic_file, read_json, write_json
from dentpipe.storage.home import Home
from dentpipe.warehouse.project import load_project_files, write_project
from dentpipe.warehouse.sources import compute_sources_fingerprint, write_sources

if TYPE_CHECKING:
    from dbt.cli.main import dbtRunnerResult


def is_warehouse_stale(home: Home, store: StoreStatus) -> bool:
    marker = read_json(home.warehouse_marker_path)
    return not home.warehouse_path.exists() or marker != _compute_input_fingerprint(home, store)


def build_warehouse(home: Home) -> dbtRunnerResult:
    """Build and test every mart from the store. Only a successful build replaces the warehouse."""
    import duckdb

    build_directory = home.dbt_build_directory
    with home.lock("warehouse"):
        shutil.rmtree(build_directory, ignore_errors=True)
        write_project(build_directory)
        store = load_store_status(home, read_champions(home))
        fingerprint = _compute_input_fingerprint(home, store)  # First: a review can arrive during the build.
        write_sources(home, store, build_directory)
        result = _run_dbt_build(home)
        if result.success:
            with duckdb.connect(build_directory / home.warehouse_path.name) as connection:
                connection.execute("checkpoint")  # dbt ignores a failed checkpoint, as on a full disk.
            home.warehouse_marker_path.unlink(missing_ok=True)
            with create_atomic_file(home.warehouse_path) as temp_path:
                (build_directory / home.warehouse_path.name).replace(temp_path)
            write_json(home.warehouse_marker_path, fingerprint)
        shutil.rmtree(build_directory)
        return result


def _run_dbt_build(home: Home) -> dbtRunnerResult:
    """Invoke dbt in this process, because its start-up is most of its cost."""
    from dbt.adapters.duckdb import DuckDBConnectionManager
    from dbt.cli.main import dbtRunner

    flags = [f"--{option}-dir={home.dbt_build_directory}" for option in ("project", "profiles")]
    flags += ["--profile=dentpipe", "--target=home", f"--target-path={home.dbt_target_directory}"]
    flags += [f"--log-path={home.logs_directory}", "--log-level=none", "--log-level-file=info"]
    flags += ["--no-write-json", "--no-send-anonymous-usage-stats"]
    try:
        with chdir(home.dbt_build_directory):  # The paths of the sources and the database are relative.
            result = dbtRunner().invoke(["build", *flags])
    finally:
        DuckDBConnectionManager.close_all_connections()  # Otherwise the file stays open until exit.
    if result.exception:
        raise result.exception
    return result


def _compute_input_fingerprint(home: Home, store: StoreStatus) -> str:
    project_inputs = load_project_files(), version("dbt-core")
    return compute_fingerprint(project_inputs, compute_sources_fingerprint(home, store))
