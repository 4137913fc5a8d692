"""Parse a column of dates, rejecting ambiguous ones."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/. ]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?:[ T,].*)?")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def infer_day_first(column: Iterable[str]) -> bool | None:
    """Infer the order from unambiguous dates such as 25/03/2024; None if there are none or they conflict."""
    matches = filter(None, map(_NUMERIC_DATE.fullmatch, column))
    field_pairs = [(int(match[1]), int(match[3])) for match in matches if match[2] != "."]
    day_first_flags = {
        first_field > 12 for first_field, second_field in field_pairs if max(first_field, second_field) > 12
    }
    return day_first_flags.pop() if len(day_first_flags) == 1 else None


def parse_date(text: str, day_first: bool | None) -> date:
    """On failure, raise a ValueError whose message completes "the date ..." and omits `text`."""
    with suppress(ValueError):
        return _validate_year(date.fromisoformat(text))
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        return _validate_year(_SPREADSHEET_EPOCH + timedelta(int(text[:5])))
    from dateutil import parser  # type: ignore[import-untyped]

    if numeric_match := _NUMERIC_DATE.fullmatch(text):
        first_field, second_field = int(numeric_match[1]), int(numeric_match[3])
        if numeric_match[2] == ".":  # Only day-first locales use dots.
            day_first = True
        elif day_first is None and first_field != second_field and max(first_field, second_field) <= 12:
            raise ValueError("is ambiguous: the order of day and month is unknown")
    elif not re.search(r"[^\W\d]{3}|^\d{4}\D", text):
        raise ValueError("is invalid")
    try:
        parsed_date, control_date = (
            parser.parse(
                text, dayfirst=bool(numeric_match and day_first), default=default_date, ignoretz=True
            ).date()
            for default_date in (datetime(2000, 1, 1), datetime(2004, 3, 1))
        )
    except (ValueError, OverflowError):  # fmt: skip
        raise ValueError("is invalid") from None
    if parsed_date != control_date:
        raise ValueError("has no year or no month")
    return _validate_year(parsed_date)


def _validate_year(value: date) -> date:
    if not 1900 <= value.year <= 2100:
        raise ValueError("is outside the years 1900 to 2100")
    return value
