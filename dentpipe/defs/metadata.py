"""Tables for Dagster metadata."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

SHORT_HASH_LENGTH = 8


def build_table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    records = [dg.TableRecord({name: format_cell(row.get(name)) for name in columns}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in columns]))


def format_cell(value: Any) -> str:
    if isinstance(value, list):
        return ",\N{NO-BREAK SPACE}".join(map(format_cell, value))
    return "" if value is None else str(round(value, 3) if isinstance(value, float) else value)
