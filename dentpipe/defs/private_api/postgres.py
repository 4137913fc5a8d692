"""PostgreSQL storage with a connection pool. Dagster's classes connect once per query: 100 times a run."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from dagster_postgres import PostgresEventLogStorage, PostgresRunStorage, PostgresScheduleStorage
from dagster_postgres.utils import set_pg_statement_timeout
from sqlalchemy import Engine, create_engine, event

from dentpipe.defs.private_api.check_state import LinearCheckState


@cache
def _get_engine(url: str, pid: int) -> Engine:
    """Cached by `pid` so that a fork has its own pool. `pool_pre_ping` replaces broken connections."""
    return create_engine(url, isolation_level="AUTOCOMMIT", pool_size=1, max_overflow=-1, pool_pre_ping=True)


class _PooledEngineMixin:
    _engine: Engine

    @classmethod
    def from_config_value(cls: Any, inst_data: Any, config_value: Mapping[str, Any]) -> Any:
        storage = cls(inst_data=inst_data, **config_value)
        storage._engine = _get_engine(storage.postgres_url, os.getpid())
        return storage

    def optimize_for_webserver(self, statement_timeout: int, pool_recycle: int, max_overflow: int) -> None:
        """Keep the pool: Dagster's replacement has no pre-ping, so one request fails after an outage."""
        self._engine.dispose()
        event.listen(self._engine, "connect", lambda raw, _: set_pg_statement_timeout(raw, statement_timeout))


class RunStorage(_PooledEngineMixin, PostgresRunStorage):
    pass


class ScheduleStorage(_PooledEngineMixin, PostgresScheduleStorage):
    pass


class EventLogStorage(_PooledEngineMixin, LinearCheckState, PostgresEventLogStorage):
    pass
