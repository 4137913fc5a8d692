"""Queries on the marts, restricted by the cohort, scanner and version filters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection

from dentpipe import warehouse
from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_tasks

type Row = dict[str, Any]

_SCANNER_SQL = "coalesce(scanner, 'not named')"
_VERSION_SQL = "model || ' v' || model_version"
_OPTION_QUERIES = {
    "cohort": "select cohort from scans union select cohort from quarantine order by 1",
    "scanner": f"select distinct {_SCANNER_SQL} from scans order by 1",
    "version": f"select {_VERSION_SQL} from model_versions order by model, model_version desc",
}
FILTER_NAMES = tuple(_OPTION_QUERIES)
_PER_SCAN_TABLES = ("teeth", "lesions", "measures", "findings", "reviews", "review_queue")


class NotFoundError(DentpipeError):
    """The URL refers to a patient, scan, batch or filter value that does not exist."""


@dataclass(frozen=True)
class Marts:
    home: Home
    connection: DuckDBPyConnection
    filters: dict[str, str]
    filter_options: dict[str, list[str]]

    def fetch_rows(self, sql: str, *parameters: object) -> list[Row]:
        cursor = self.connection.execute(sql, parameters)
        column_names = [column[0] for column in cursor.description]
        return [dict(zip(column_names, row, strict=True)) for row in cursor.fetchall()]

    def fetch_row(self, sql: str, *parameters: object) -> Row:
        return self.fetch_rows(sql, *parameters)[0]

    def fetch_column(self, sql: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.connection.execute(sql, parameters).fetchall()]


@contextmanager
def open_marts(home: Home, query_params: Mapping[str, str]) -> Iterator[Marts]:
    """Apply the filters in `query_params` through temporary views that shadow the tables."""
    filters = {name: query_params[name] for name in FILTER_NAMES if query_params.get(name)}
    with warehouse.connect(home) as connection:
        marts = Marts(home, connection, filters, {})
        marts.filter_options.update({name: marts.fetch_column(sql) for name, sql in _OPTION_QUERIES.items()})
        for name, value in filters.items():
            if value not in marts.filter_options[name]:
                options_text = ", ".join(marts.filter_options[name]) or "none"
                raise NotFoundError(f"Unknown {name}; expected one of: {options_text}.")
            connection.execute(f"set variable {name} = ?", [value])
        for table, sql in _iter_views(filters) if filters else ():
            connection.execute(f"create temporary view {table} as {sql}")
        yield marts


def _iter_views(filters: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield (table, query). The version filter selects its task's modality, and that version's scores."""

    def join_conditions(**conditions: str) -> str:
        return " and ".join(["true", *(sql for name, sql in conditions.items() if name in filters)])

    task = get_tasks().get(filters.get("version", "").rpartition(" v")[0])
    cohort_sql, scanner_sql = "cohort = getvariable('cohort')", f"{_SCANNER_SQL} = getvariable('scanner')"
    version = join_conditions(version=f"{_VERSION_SQL} = getvariable('version')")
    scans_sql = join_conditions(
        cohort=cohort_sql, scanner=scanner_sql, version=f"kind = '{task and task.modality}'"
    )
    in_scans = "in (select scan_id from scans)"
    is_stored = f"quarantine_id {in_scans}"
    quarantine_sql = join_conditions(cohort=cohort_sql, scanner=is_stored, version=is_stored)
    other_scores = "union all by name from other_scores" if "version" in filters else ""
    yield "scans", f"from warehouse.main.scans where {scans_sql}"
    yield from (
        (table, f"from warehouse.main.{table} where scan_id {in_scans}") for table in _PER_SCAN_TABLES
    )
    yield "quarantine", f"from warehouse.main.quarantine where {quarantine_sql}"
    yield "model_versions", f"from warehouse.main.model_versions where {version}"
    yield "scores", f"from (from warehouse.main.scores {other_scores}) where scan_id {in_scans} and {version}"
