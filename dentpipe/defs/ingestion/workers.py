"""The runs of workers, which exist if Dagster has a remote run launcher such as Celery's."""

import time
from datetime import UTC, datetime

import dagster as dg

from dentpipe.defs.constants import BACKLOG_TAG, PARTITION_TAG, PROCESS_KILLED_MESSAGE
from dentpipe.defs.instance import ACTIVE_STATUSES
from dentpipe.storage.home import Home, get_patient_lock_name

WORKER_TAGS = {BACKLOG_TAG: "worker"}
EVENT_TIMEOUT_SECONDS = 15
"""How long a started run may log no event while its patient's lock is free."""
BROKER_TIMEOUT_SECONDS = 300
WORKER_RETRY_DELAY_SECONDS = 15
_Status = dg.DagsterRunStatus


def has_workers(instance: dg.DagsterInstance) -> bool:
    return not isinstance(instance.run_launcher, dg.DefaultRunLauncher)


def poll_workers(home: Home, instance: dg.DagsterInstance) -> frozenset[str]:
    """Fail the runs that have timed out. Return the patients with an active or recently failed run."""
    runs = instance.get_runs(dg.RunsFilter(statuses=[_Status.QUEUED, *ACTIVE_STATUSES], tags=WORKER_TAGS))
    for run in runs:
        if run.status != _Status.QUEUED and _has_timed_out(home, instance, run):
            instance.report_run_failed(run, PROCESS_KILLED_MESSAGE)
    cutoff_time = datetime.fromtimestamp(time.time() - WORKER_RETRY_DELAY_SECONDS, UTC)
    failure_filter = dg.RunsFilter(statuses=[_Status.FAILURE], tags=WORKER_TAGS, updated_after=cutoff_time)
    return frozenset(run.tags[PARTITION_TAG] for run in [*runs, *instance.get_runs(failure_filter)])


def _has_timed_out(home: Home, instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """A killed worker reports nothing, but its events stop and its lock is released."""
    events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    event_age_seconds = time.time() - events[0].timestamp if events else 0
    if run.status in (_Status.STARTED, _Status.CANCELING):
        lock_name = get_patient_lock_name(run.tags[PARTITION_TAG])
        return event_age_seconds > EVENT_TIMEOUT_SECONDS and not home.is_locked(lock_name)
    return event_age_seconds > BROKER_TIMEOUT_SECONDS
