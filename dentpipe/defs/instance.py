"""The Dagster instance of a home."""

import os
import shutil
from pathlib import Path

import dagster as dg
import psutil

from dentpipe.defs.constants import BACKLOG_TAG, PROCESS_KILLED_MESSAGE, PROCESS_TAG
from dentpipe.errors import DentpipeError
from dentpipe.storage.files import create_atomic_directory
from dentpipe.storage.home import Home

ACTIVE_STATUSES = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_CONFIG_FILENAME = "dagster.yaml"


def get_dagster_home(home: Home) -> Path:
    return Path(os.environ.get("DENTPIPE_DAGSTER_HOME") or home.dagster_directory).resolve()


def open_instance(home: Home) -> dg.DagsterInstance:
    directory = get_dagster_home(home)
    if os.environ.get("DENTPIPE_DAGSTER_HOME") and not (directory / _CONFIG_FILENAME).exists():
        raise DentpipeError(f"DENTPIPE_DAGSTER_HOME contains no {_CONFIG_FILENAME}.")
    with home.lock("dagster"):
        if not directory.exists():  # Atomic, because Dagster cannot complete a partly created schema.
            with create_atomic_directory(directory) as temp_directory:
                shutil.copyfile(Path(__file__).with_name(_CONFIG_FILENAME), temp_directory / _CONFIG_FILENAME)
                _load_instance(temp_directory).dispose()
        return _load_instance(directory)


def _load_instance(directory: Path) -> dg.DagsterInstance:
    """Also sets DAGSTER_HOME, which `dagster.yaml` uses instead of a path so that the home can be moved."""
    os.environ["DAGSTER_HOME"] = str(directory)
    return dg.DagsterInstance.from_config(str(directory))


def fail_orphaned_runs(instance: dg.DagsterInstance, *, backlog: bool) -> None:
    """Fail the runs of killed processes: those of `reconcile_assets` if `backlog`, else launched ones."""
    for run in instance.get_runs(dg.RunsFilter(statuses=ACTIVE_STATUSES)):
        pid, is_backlog_run = run.tags.get(PROCESS_TAG), run.tags.get(BACKLOG_TAG) == "true"
        is_orphaned = not psutil.pid_exists(int(pid)) if pid else is_backlog_run == backlog
        if is_orphaned:
            instance.report_run_failed(run, PROCESS_KILLED_MESSAGE)
