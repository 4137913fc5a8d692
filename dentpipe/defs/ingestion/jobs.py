"""The `catch_up` job."""

import time
import traceback
from importlib import import_module

import dagster as dg

from dentpipe.defs.ingestion.decision import MAX_BATCH_SECONDS
from dentpipe.defs.ingestion.inbox import list_changed_cohorts, mark_ingested
from dentpipe.defs.ingestion.workers import has_workers
from dentpipe.defs.resources import HomeResource
from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home

DEBOUNCE_SECONDS = 10
"""A file that was modified more recently may be incomplete."""


def _wait_for_debounce(home: Home) -> None:
    """Sleeping once is faster than skipping the recent files and launching another run."""
    ctimes = [ctime / 1e9 for stats in list_changed_cohorts(home).values() for *_, ctime in stats]
    if 0 <= time.time() - (modified_at := max(ctimes, default=0)) < DEBOUNCE_SECONDS:
        import_module("torch")  # Overlaps the import with the wait.
        time.sleep(max(modified_at + DEBOUNCE_SECONDS - time.time(), 0))


def _ingest_inbox(context: dg.OpExecutionContext, home: Home) -> list[str]:
    """Ingest each changed cohort, and return the error messages."""
    from dentpipe.ingestion.cohort import ingest_cohort

    errors = []
    for cohort, stats in list_changed_cohorts(home).items():
        directory = home.inbox_directory / cohort
        try:
            report = ingest_cohort(home, directory, cohort, debounce_seconds=DEBOUNCE_SECONDS)
        except DentpipeError as error:  # It would recur until the files change.
            errors.append(f"Cohort {cohort} was not ingested. {error}")
            mark_ingested(home, cohort, stats)
        except Exception as error:  # Its message may contain a source path.
            context.log.error("".join(traceback.format_tb(error.__traceback__)))
            errors.append(f"Cohort {cohort} was not ingested ({type(error).__name__}). Try `dentpipe run`.")
        else:
            summary = f"{report.ingested_count} ingested, {report.quarantined_count} quarantined."
            context.log.info("\n".join([f"Cohort {cohort}: {summary}", *report.notes]))
            if not report.pending_count:
                mark_ingested(home, cohort, stats)
    return errors


@dg.op
def process_backlog(context: dg.OpExecutionContext, home: HomeResource) -> None:
    from dentpipe.defs.reconcile import reconcile_assets

    _wait_for_debounce(home.open())
    with home.open().lock():
        errors = _ingest_inbox(context, home.open())
        max_seconds = 0 if has_workers(context.instance) else MAX_BATCH_SECONDS
        result = reconcile_assets(home.open(), context.instance, max_seconds=max_seconds)
    context.add_output_metadata(result.count_patients())
    if errors:
        raise dg.Failure("\n".join(errors))


@dg.job(name="catch_up", executor_def=dg.in_process_executor, tags={"dagster/priority": "1"})
def catch_up_job() -> None:
    """Ingest the inbox, process pending patients unless there are workers, and build the warehouse."""
    process_backlog()
