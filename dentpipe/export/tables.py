"""CSV files: `scans.csv`, and one for each table that the tasks declare."""

import csv
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from dentpipe.storage.files import create_atomic_file
from dentpipe.tasks.registry import get_tasks

_ARRAY_COLUMNS = {"box": ("x0", "y0", "x1", "y1"), "centroid_mm": [f"centroid_{axis}_mm" for axis in "xyz"]}


type CsvTables = dict[str, csv.DictWriter]


def get_table_columns() -> dict[str, list[str]]:
    """Return the CSV columns of each table, without its key columns."""
    tables: dict[str, list[str]] = {}
    for table in filter(None, (task.output_step.table for task in get_tasks().values())):
        columns = (column for key in table.columns for column in _ARRAY_COLUMNS.get(key, [key]))
        tables[table.name] = list(dict.fromkeys([*tables.get(table.name, []), *columns]))
    metadata = ("cohort", "site", "kind", "month", "scanner", "split")
    return {"scans": [*metadata, *tables, "weights", "notes", "review"]} | tables


@contextmanager
def open_tables(directory: Path, *, reidentify: bool) -> Iterator[CsvTables]:
    """The keys are `patient` and `scan`. `reidentify` adds `patient_id`, and `source` in `scans.csv`."""
    with ExitStack() as stack:
        writers = {}
        for table, columns in get_table_columns().items():
            path = stack.enter_context(create_atomic_file(directory / f"{table}.csv"))
            file = stack.enter_context(path.open("w", newline="", encoding="utf8", errors="backslashreplace"))
            key_columns = ["patient", "scan"]
            if reidentify:
                key_columns += ["patient_id", "source"] if table == "scans" else ["patient_id"]
            writers[table] = csv.DictWriter(file, key_columns + columns, extrasaction="ignore")
            writers[table].writeheader()
        yield writers


def format_row(row: dict[str, Any]) -> dict[str, Any]:
    """Flatten the array columns, and escape text that a spreadsheet would evaluate as a formula."""
    text_cells = {key: value for key, value in row.items() if isinstance(value, str)}
    row = row | {key: f"'{text}" for key, text in text_cells.items() if text.startswith(tuple("=+-@\t\r"))}
    for key, columns in _ARRAY_COLUMNS.items():
        row.update(zip(columns, row.get(key) or (), strict=False))
    return row
