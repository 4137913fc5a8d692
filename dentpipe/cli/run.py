"""`dentpipe run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from dentpipe.cli.output import AsJson, Site, open_progress_bar, print_report
from dentpipe.cli.status import format_problems, list_problems
from dentpipe.ingestion.schemes import LabelScheme
from dentpipe.storage.home import Home

if TYPE_CHECKING:
    from dentpipe.ingestion.report import IngestReport


def run_pipeline(
    path: Annotated[Path | None, Argument(exists=True, description="A directory, zip or file.")] = None,
    cohort: Annotated[str | None, Option(metavar="NAME", description="The cohort to ingest into.")] = None,
    site: Site = None,
    label_scheme: Annotated[
        LabelScheme | None, Option(description="The tooth numbering, if label files declare none.")
    ] = None,
    manifest: Annotated[
        Path | None, Option(exists=True, dir_okay=False, description="A manifest outside PATH.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", description="Show what would be ingested.")] = False,
    reidentify: Annotated[bool, Option("--reidentify", description="Show file names in a dry run.")] = False,
    retry: Annotated[
        bool, Option("--retry", description="Also retry failed scans, and PATH's files in quarantine.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Ingest scans, then bring every asset and mart up to date."""
    if path and not cohort:
        raise BadParameter("PATH needs --cohort NAME.")
    if not path and (cohort or site or label_scheme or manifest or dry_run or reidentify):
        raise BadParameter("These options need a PATH.")
    options: dict[str, Any] = {"path": path, "cohort": cohort, "site": site, "scheme": label_scheme}
    options |= {"manifest": manifest, "reidentify": reidentify, "retry": retry}
    if dry_run:
        dry_run_report = _ingest_with_progress(Home.locate(), dry_run=True, **options)
        print_report(dry_run_report.model_dump(), str(dry_run_report), as_json)
        return

    from dentpipe.defs.reconcile import reconcile_assets

    home = Home.open()
    with home.lock():
        report = _ingest_with_progress(home, **options) if path else None
        result = reconcile_assets(home, retry=retry)
    counts, problems = result.count_patients(), list_problems(result.store)
    summary = "Patients: {processed} processed, {up_to_date} up to date, {failed} failed.".format(**counts)
    summary += f" Scans in quarantine: {counts['quarantined']}."
    text = "\n\n".join(filter(None, [str(report or ""), format_problems(problems), summary]))
    print_report(counts | problems | {"intake": report and report.model_dump()}, text, as_json)
    if counts["failed"]:
        raise Exit(1)


def _ingest_with_progress(home: Home, **options: Any) -> IngestReport:
    from dentpipe.ingestion.cohort import ingest_cohort

    with open_progress_bar("Ingesting", "scan") as progress:
        return ingest_cohort(home, progress=progress, **options)
