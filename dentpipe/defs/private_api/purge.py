"""Deletion of a partition's records, including those that `DagsterInstance.delete_run` leaves behind."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import schema
from dagster._core.storage.schedules.schema import JobTickTable

from dentpipe.defs.private_api.sqlite import BUSY_TIMEOUT_SECONDS
from dentpipe.storage.files import remove_directory


def purge_event_index(instance: dg.DagsterInstance, partition: str, step_key: str) -> set[str]:
    """Delete the check results of `partition`, and of the runs in which `step_key` logged its name.

    Also clear each asset's copy of its last event and its cached status: `wipe_assets` would delete every
    partition. Return the ids of the runs in which `step_key` logged the name.
    """
    storage: Any = instance.event_log_storage
    events, checks = schema.SqlEventLogStorageTable.c, schema.AssetCheckExecutionsTable
    assets = schema.AssetKeyTable
    names_partition = events.event.contains(partition, autoescape=True)
    run_query = sqlalchemy.select(events.run_id).where(events.step_key == step_key, names_partition)
    is_affected = (checks.c.partition == partition) | checks.c.run_id.in_(run_query)
    clear_latest = assets.update().where(assets.c.last_materialization.contains(partition, autoescape=True))
    with storage.index_connection() as connection:
        connection.execute(checks.delete().where(is_affected))
        connection.execute(clear_latest.values(last_materialization=None, last_run_id=None))
        connection.execute(assets.update().values(cached_status_data=None))
        return set(connection.scalars(run_query))


def purge_ticks(instance: dg.DagsterInstance, partition: str) -> None:
    """Delete the sensor ticks that requested a run for `partition`."""
    storage: Any = instance.schedule_storage
    is_affected = JobTickTable.c.tick_body.contains(partition, autoescape=True)
    with storage.connect() as connection:
        connection.execute(JobTickTable.delete().where(is_affected))


def purge_files(dagster_home: Path, run_ids: Iterable[str]) -> None:
    """Remove the directories of `run_ids`, and vacuum SQLite, whose files retain deleted rows."""
    for run_id in run_ids:
        remove_directory(dagster_home / "storage" / run_id)
    for path in dagster_home.rglob("*.db"):
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
            connection.executescript("vacuum; pragma wal_checkpoint(truncate)")
