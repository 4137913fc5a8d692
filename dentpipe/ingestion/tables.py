"""Read a CSV or XLSX table as spreadsheet applications save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from dentpipe.errors import DentpipeError

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
INVISIBLE_CHARACTERS = str.maketrans("\xa0", " ", "\0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}")


def read_text_detecting_encoding(path: Path) -> str:
    file_bytes = path.read_bytes()
    if b"\0" not in file_bytes:  # Detection can misclassify valid UTF-8 as Windows-1252.
        with suppress(UnicodeDecodeError):
            return file_bytes.decode("utf-8-sig")
    from charset_normalizer import from_bytes

    return str(
        from_bytes(file_bytes, cp_isolation=_ENCODINGS, threshold=9).best()
        or from_bytes(file_bytes).best()
        or ""
    )


def read_table(
    path: Path, required: Collection[str], title: str, aliases: Mapping[str, str] = {}, *, strict: bool = True
) -> list[tuple[int, dict[str, str]]]:
    """Return the 1-based number and the non-empty cells, by lower-case column name, of each data row.

    The header is the first row with all `required` columns. `title` names the file in errors.
    With `strict=False`, duplicate columns and extra cells are accepted.
    """
    try:
        cell_grids = list(_iter_cell_grids(path))
    except Exception:
        raise DentpipeError(f"{title} cannot be read. Save it again as CSV or XLSX.") from None
    headers = [
        (number, -len(row), index)
        for index, grid in enumerate(cell_grids)
        for number, row in enumerate(grid[:100], 1)
        if set(required) <= set(_normalize_column_names(row, aliases))
    ]
    if not headers:
        raise DentpipeError(f"{title} has no header row with these columns: {', '.join(required)}.")
    header_number, _, index = min(headers)
    names = _normalize_column_names(header := cell_grids[index][header_number - 1], aliases)
    if strict and any(name and names.count(name) > 1 for name in names):
        raise DentpipeError(f"{title} has duplicate column names in row {header_number}.")
    table = []
    for number, row in enumerate(cell_grids[index][header_number:], header_number + 1):
        values = [cell.translate(INVISIBLE_CHARACTERS).strip() for cell in row]
        if strict and any(values[len(names) :]):
            raise DentpipeError(f"{title} has more cells in row {number} than its header. Quote the commas.")
        cells = {name: value for name, value in zip(names, values, strict=False) if value}
        if cells and row != header:  # Printed reports repeat the header.
            table.append((number, cells))
    return table


def _normalize_column_names(row: list[str], aliases: Mapping[str, str]) -> list[str]:
    """An alias applies only if `row` does not have the canonical name."""
    names = [re.sub(r"[\W_]+", " ", cell).strip().lower() for cell in row]
    for alias, name in aliases.items():
        if alias in names and name not in names:
            names[names.index(alias)] = name
    return names


def _iter_cell_grids(path: Path) -> Iterator[list[list[str]]]:
    """Yield the cells of each sheet of a workbook, or of a text file for each candidate delimiter."""
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            import openpyxl

            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True):
                sheet.reset_dimensions()
                yield [[_format_cell(cell) for cell in row] for row in sheet.iter_rows()]
            return
    text = read_text_detecting_encoding(path)
    for delimiter in [character for character in _DELIMITERS if character in text] or ",":
        yield list(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True))


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, date):
        return value.isoformat()[:10]
    if isinstance(value, int | float) and value == int(value):
        if value >= 1e15:  # A workbook stores 15 significant digits.
            return f"{value:.14E}"
        zero_pad_match = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(zero_pad_match[0]) if zero_pad_match else 0)
    return "" if value is None else str(value)
