"""Materialization of every stale asset, for `dentpipe run` and `catch_up`. Imports Dagster only if needed."""

import math
import sys
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING

from dentpipe.monitoring.reporting import is_report_pending
from dentpipe.pipeline.status import (
    ScanState,
    StoreStatus,
    get_scan_status,
    load_store_status,
    refresh_store_status,
)
from dentpipe.registry.sync import resolve_champions
from dentpipe.storage.champions import read_champions
from dentpipe.storage.home import Home
from dentpipe.storage.scans import list_patient_scans
from dentpipe.warehouse.build import is_warehouse_stale

if TYPE_CHECKING:
    from dagster import DagsterInstance

PARTITION_BATCH_SIZE = 10_000
"""Dagster binds a batch in one query, and SQLite's default limit is 32,766 parameters."""


@dataclass(frozen=True)
class ReconcileResult:
    processed_patients: set[str]
    store: StoreStatus

    def count_patients(self) -> dict[str, int]:
        """Count the home's patients by outcome. A patient with no usable scan is not counted."""
        unfinished_patients = self.store.get_patients(ScanState.FAILED, ScanState.NEW, ScanState.STALE)
        done_patients = self.store.get_patients(ScanState.DONE) - unfinished_patients
        return {
            "processed": len(done_patients & self.processed_patients),
            "up_to_date": len(done_patients - self.processed_patients),
            "failed": len(self.store.get_patients(ScanState.FAILED)),
            "quarantined": sum(record.subject == "scan" for record in self.store.quarantine),
        }


def has_work(home: Home, store: StoreStatus) -> bool:
    return bool(store.list_pending_patients()) or is_warehouse_stale(home, store) or is_report_pending(home)


def reconcile_assets(
    home: Home, instance: DagsterInstance | None = None, *, max_seconds: float = math.inf, retry: bool = False
) -> ReconcileResult:
    """Execute one run per pending patient, starting none after `max_seconds`, then rebuild the warehouse."""
    with home.lock():
        home.check_free_space()
        store = load_store_status(home, resolve_champions(home))
        if retry:
            for status in store.scans:
                if status.retries_exhausted:
                    status.write_attempts(0)
            store = refresh_store_status(home, store, store.get_patients(ScanState.FAILED))
        if not has_work(home, store):
            return ReconcileResult(set(), store)

        from dentpipe.defs.instance import fail_orphaned_runs, open_instance
        from dentpipe.defs.models.champions import materialize_champions
        from dentpipe.defs.quality.assets import check_cohorts

        with nullcontext(instance) if instance else open_instance(home) as instance:
            _sync_partitions(instance, store.get_patients(*ScanState))
            fail_orphaned_runs(instance, backlog=True)
            materialize_champions(home, instance, store.models)
            processed_ids = _run_patients(home, instance, store, max_seconds) if max_seconds else set()
            new_status = refresh_store_status(home, store, processed_ids)
            attempted_ids = (
                processed_ids if new_status.models == store.models else set()
            )  # A concurrent promotion.
            if _update_marts(home, instance, new_status, attempted_ids) and is_report_pending(home):
                check_cohorts(home, instance)
        return ReconcileResult(processed_ids, new_status)


def refresh_warehouse(home: Home) -> bool:
    """Rebuild a stale warehouse unless results are stale too. Return whether it is up to date."""
    from dentpipe.defs.instance import open_instance

    with open_instance(home) as instance:
        return _update_marts(home, instance, load_store_status(home, read_champions(home)), set())


def _update_marts(home: Home, instance: DagsterInstance, store: StoreStatus, attempted: set[str]) -> bool:
    """The previous rows are kept until every patient with stale results is in `attempted`."""
    from dentpipe.defs.warehouse.assets import materialize_warehouse

    if store.get_patients(ScanState.STALE) - attempted:
        return False
    if is_warehouse_stale(home, store):
        print("Building the warehouse.", file=sys.stderr)
        materialize_warehouse(home, instance)
    return True


def _sync_partitions(instance: DagsterInstance, patients: set[str]) -> None:
    from dentpipe.defs.constants import PATIENT_PARTITIONS_NAME

    partition_keys = set(instance.get_dynamic_partitions(PATIENT_PARTITIONS_NAME))
    for batch in batched(sorted(patients - partition_keys), PARTITION_BATCH_SIZE, strict=False):
        instance.add_dynamic_partitions(PATIENT_PARTITIONS_NAME, list(batch))
    for patient in partition_keys - patients:
        instance.delete_dynamic_partition(PATIENT_PARTITIONS_NAME, patient)


def _run_patients(home: Home, instance: DagsterInstance, store: StoreStatus, max_seconds: float) -> set[str]:
    from dagster import Failure
    from tqdm import tqdm

    from dentpipe.defs.execution import execute_job, resolve_job
    from dentpipe.defs.predictions.assets import patient_assets, patient_job

    job = resolve_job(home, patient_job, patient_assets)
    backlog, processed_ids, deadline = store.list_pending_patients(), set(), time.monotonic() + max_seconds
    for patient in tqdm(backlog, "Processing", unit="patient", disable=not backlog, mininterval=1):
        home.check_free_space()
        with home.lock_patient(patient), suppress(Failure):  # The store records the error.
            scans = list_patient_scans(home, patient)  # A worker may have processed them meanwhile.
            if any(get_scan_status(scan, store.models).is_pending for scan in scans):
                execute_job(job, instance, patient)
        processed_ids.add(patient)
        if time.monotonic() > deadline:
            break
    return processed_ids
