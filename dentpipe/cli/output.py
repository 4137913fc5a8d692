"""Shared options and output. Reports go to stdout, and everything else to stderr."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option, echo

OutputDirectory = Annotated[Path, Option("--out", file_okay=False, metavar="DIR", description="The target.")]
Site = Annotated[str | None, Option(metavar="NAME", description="The hospital.  [default: the cohort]")]
CohortFilter = Annotated[str | None, Option(metavar="NAME", description="Only this cohort.")]
AsJson = Annotated[bool, Option("--json", description="Print only JSON on standard output.")]


def print_report(data: object, text: str, as_json: bool) -> None:
    printable_text = text.encode(errors="replace").decode()  # A file name may not be valid UTF-8.
    echo(json.dumps(data, indent=1) if as_json else printable_text)


def print_stderr(text: str) -> None:
    echo(text, err=True)


def format_table(rows: Sequence[dict[str, object]]) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers="keys", disable_numparse=True)


@contextmanager
def open_progress_bar(title: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    from tqdm import tqdm

    with tqdm(desc=title, unit=unit, mininterval=1, delay=1) as bar:

        def update_progress(completed_count: int, total_count: int) -> None:
            bar.total = total_count
            bar.update(completed_count - bar.n)

        yield update_progress
