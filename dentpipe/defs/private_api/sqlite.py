"""SQLite storage with one engine per database. Dagster creates one per query, and a database per run."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Self

from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage
from dagster._core.storage.event_log.polling_event_watcher import SqlPollingEventWatcher
from dagster._core.storage.runs import SqliteRunStorage
from sqlalchemy import Connection, Engine, NullPool, create_engine, event, inspect

from dentpipe.defs.private_api.check_state import LinearCheckState

BUSY_TIMEOUT_SECONDS = 60


class _SharedEngineMixin:
    """Holds an idle connection, because SQLite checkpoints its WAL whenever the last connection closes."""

    _conn_string: str

    @cached_property
    def _engine(self) -> Engine:
        connect_args = {"timeout": BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
        engine = create_engine(self._conn_string, poolclass=NullPool, connect_args=connect_args)
        event.listen(engine, "connect", lambda dbapi, _: dbapi.execute("pragma synchronous = normal"))
        self._idle_connection = engine.connect()
        self._table_names = inspect(self._idle_connection).get_table_names()
        return engine

    def connect(self) -> AbstractContextManager[Connection]:
        return self._engine.begin()

    def dispose(self) -> None:
        if vars(self).pop("_engine", None):
            self._idle_connection.close()


class RunStorage(_SharedEngineMixin, SqliteRunStorage):  # type: ignore[misc]
    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, Any]) -> Self:
        return cls.from_local(inst_data=inst_data, **config_value)


class EventLogStorage(_SharedEngineMixin, LinearCheckState, ConsolidatedSqliteEventLogStorage):
    def _connect(self) -> Any:
        return self.connect()

    def has_table(self, table_name: str) -> bool:
        return bool(self._engine) and table_name in self._table_names

    @cached_property
    def _watcher(self) -> SqlPollingEventWatcher:
        """Polls, because the database file that Dagster watches changes only at a WAL checkpoint."""
        return SqlPollingEventWatcher(self)

    def watch(self, run_id: str, cursor: str | None, callback: Any) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: Any) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        self._watcher.close()
        super().dispose()
