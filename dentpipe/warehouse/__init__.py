"""The DuckDB warehouse."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@contextmanager
def connect(home: Home) -> Iterator[DuckDBPyConnection]:
    """Open the latest warehouse read-only. `duckdb.connect(path)` would reuse an open, replaced file."""
    import duckdb

    if not home.warehouse_path.exists():
        raise DentpipeError("There is no warehouse yet. `dentpipe run PATH --cohort NAME` builds it.")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        path = str(home.warehouse_path).replace("'", "''")
        connection.execute(f"attach '{path}' as warehouse (read_only); use warehouse; set timezone = 'UTC'")
        yield connection
