"""The inbox sensor: reads the state, calls `decide_tick`, and applies the decision."""

import math
import time
from copy import replace

import dagster as dg

from dentpipe.defs.constants import PATIENT_PARTITIONS_NAME, PROCESS_KILLED_MESSAGE
from dentpipe.defs.ingestion.decision import SensorState, StoreState, decide_tick, needs_store
from dentpipe.defs.ingestion.inbox import has_unassigned_files, list_changed_cohorts
from dentpipe.defs.ingestion.jobs import catch_up_job
from dentpipe.defs.ingestion.workers import WORKER_TAGS, has_workers, poll_workers
from dentpipe.defs.models.champions import are_champions_materialized
from dentpipe.defs.predictions.assets import patient_job
from dentpipe.defs.resources import HomeResource
from dentpipe.pipeline.status import load_store_status
from dentpipe.storage.home import Home


@dg.sensor(
    jobs=[catch_up_job, patient_job],
    minimum_interval_seconds=5,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def inbox_sensor(
    context: dg.SensorEvaluationContext, home: HomeResource
) -> list[dg.RunRequest] | dg.SkipReason:
    """Launches `catch_up` when the inbox changes or an asset is stale, and queues patients for workers."""
    decision = decide_tick(_read_state(home.open(), context.instance, float(context.cursor or 0)))
    if decision.backoff_seconds is not None:
        context.update_cursor(str(time.time() + decision.backoff_seconds if decision.backoff_seconds else 0))
    if decision.patients:
        context.instance.add_dynamic_partitions(PATIENT_PARTITIONS_NAME, list(decision.patients))
    run_requests = [
        dg.RunRequest(job_name=patient_job.name, partition_key=patient, tags=WORKER_TAGS)
        for patient in decision.patients
    ]
    if decision.launch_catch_up:
        run_requests.append(dg.RunRequest(job_name=catch_up_job.name))
    return run_requests or dg.SkipReason(decision.skip_reason)


def _read_state(home: Home, instance: dg.DagsterInstance, backoff_until: float) -> SensorState:
    is_locked = home.is_locked()  # Read first, so that a run that ends meanwhile is not taken for orphaned.
    last_run = next(iter(instance.get_run_records(dg.RunsFilter(job_name=catch_up_job.name), limit=1)), None)
    state = SensorState(
        is_locked=is_locked,
        has_workers=has_workers(instance),
        last_run_status=last_run.dagster_run.status.name if last_run else "SUCCESS",
        last_run_age_seconds=time.time() - last_run.update_timestamp.timestamp() if last_run else math.inf,
        backoff_seconds=backoff_until - time.time(),
        has_unassigned_files=has_unassigned_files(home),
    )
    if not state.skip_reason:
        if last_run and not last_run.dagster_run.is_finished:  # A live run would hold the lock.
            instance.report_run_failed(last_run.dagster_run, PROCESS_KILLED_MESSAGE)
        state = replace(state, has_inbox_changes=bool(list_changed_cohorts(home)))
    return replace(state, store=_read_store(home, instance, state)) if needs_store(state) else state


def _read_store(home: Home, instance: dg.DagsterInstance, state: SensorState) -> StoreState:
    from dentpipe.defs.reconcile import has_work
    from dentpipe.registry.sync import resolve_champions

    started_at = time.thread_time()
    store_status = load_store_status(home, resolve_champions(home))
    can_queue = state.has_workers and are_champions_materialized(instance, store_status.models)
    return StoreState(
        has_work=not state.skip_reason and has_work(home, store_status),
        backlog=tuple(store_status.list_pending_patients()) if can_queue else (),
        busy_patients=poll_workers(home, instance) if can_queue else frozenset(),
        load_seconds=time.thread_time() - started_at,
    )
