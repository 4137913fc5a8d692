"""`dentpipe status`."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dentpipe.cli.output import AsJson, format_table, print_report
from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home

if TYPE_CHECKING:
    from dentpipe.pipeline.status import StoreStatus

type Rows = list[dict[str, Any]]

MAX_LISTED_PROBLEMS = 20
_STATE_COLUMNS = {"done": "done", "new": "waiting", "stale": "waiting", "failed": "failed"}
_COUNT_COLUMNS = ("scans", "labelled", "done", "waiting", "failed", "quarantined")


def show_status(
    reidentify: Annotated[bool, Option("--reidentify", description="Show source paths.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show cohorts, backlog, failures, quarantine and champions."""
    from dentpipe.pipeline.pretrained import list_pretrained_updates
    from dentpipe.pipeline.status import load_store_status
    from dentpipe.registry.sync import resolve_champions
    from dentpipe.storage.champions import read_champions

    home = Home.locate()
    updates = list_pretrained_updates(home)
    if any(update.version is None for update in updates):  # Register them, to print their version numbers.
        with suppress(DentpipeError, OSError):  # Otherwise the message gives the command that registers them.
            resolve_champions(Home.open())
            updates = list_pretrained_updates(home)
    store_status = load_store_status(home, read_champions(home))
    problems = list_problems(store_status)
    if reidentify and home.exists():
        from dentpipe.ingestion.identity_store import IdentityStore

        with IdentityStore(home) as identity_store:
            for problem in problems["failures"] + problems["quarantine"]:
                problem["paths"] = identity_store.list_source_paths(problem["id"])
    cohorts, backlog_size = _summarize_cohorts(store_status), len(store_status.list_pending_patients())
    champions = [champion.to_dict() for champion in store_status.models.values()]
    sections = [
        f"Home: {home.root}",
        format_table(cohorts) or "No scans yet. Start with: dentpipe run PATH --cohort NAME",
        f"Patients waiting: {backlog_size}",
        format_problems(problems, limit=None),
        f"Champions\n{format_table(champions)}" if champions else "",
        *map(str, updates),
    ]
    report = {"home": str(home.root), "cohorts": cohorts, "backlog": backlog_size, **problems}
    report |= {"champions": champions, "pretrained_updates": [asdict(update) for update in updates]}
    print_report(report, "\n\n".join(filter(None, sections)), as_json)


def list_problems(store: StoreStatus) -> dict[str, Rows]:
    from dentpipe.pipeline.status import ScanState

    failures = [
        {
            "id": status.scan.record.content_hash,
            "patient": status.scan.record.patient,
            "cohort": status.scan.record.cohort,
            "attempts": status.attempts.count,
            "reason": status.error,
            "remedy": f"`dentpipe run{' --retry' if status.retries_exhausted else ''}` retries it.",
        }
        for status in store.scans
        if status.state == ScanState.FAILED
    ]
    return {"failures": failures, "quarantine": [record.to_dict() for record in store.quarantine]}


def format_problems(problems: dict[str, Rows], limit: int | None = MAX_LISTED_PROBLEMS) -> str:
    lines = []
    for title, rows in problems.items():
        if rows:
            lines.append(f"{title.capitalize()} ({len(rows)})")
        for row in rows[:limit]:
            lines += [f"  {row['id']} in {row['cohort']}: {row['reason']}", f"    {row['remedy']}"]
            lines += [f"    {path}" for path in row.get("paths", [])]
    if limit and lines:
        lines.append("`dentpipe status --reidentify` lists them all, with their files.")
    return "\n".join(lines)


def _summarize_cohorts(store: StoreStatus) -> Rows:
    patients: dict[str, set[str]] = defaultdict(set)
    counters: dict[str, Counter[str]] = defaultdict(Counter)
    for status in store.scans:
        record = status.scan.record
        patients[record.cohort].add(record.patient)
        counters[record.cohort].update(["scans", _STATE_COLUMNS.get(status.state, "")])
        counters[record.cohort]["labelled"] += bool(status.scan.label_record)
    for rejection in store.quarantine:
        counters[rejection.cohort]["quarantined"] += 1
    return [
        {"cohort": cohort, "patients": len(patients[cohort])} | {key: counter[key] for key in _COUNT_COLUMNS}
        for cohort, counter in sorted(counters.items())
    ]
