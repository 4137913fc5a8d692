"""Which scans are stale. `dentpipe run`, the sensor, `status` and the warehouse use `load_store_status`."""

from collections.abc import Set
from dataclasses import dataclass
from enum import StrEnum

from dentpipe.errors import ErrorCode
from dentpipe.pipeline.plan import get_step_results
from dentpipe.storage.champions import ModelSet, read_champions
from dentpipe.storage.home import Home
from dentpipe.storage.quarantine import QuarantineRecord, read_quarantine_records
from dentpipe.storage.results import Attempts, StepResults, get_attempts_path, read_attempts
from dentpipe.storage.scans import StoredScan, list_all_scans
from dentpipe.tasks.registry import list_tasks

MAX_ATTEMPTS = 3
PROCESS_KILLED_MESSAGE = "The process was killed while it computed the scan. It may have run out of memory."


class ScanState(StrEnum):
    DONE = "done"
    NEW = "new"
    STALE = "stale"
    """It has results, but not under the current keys."""
    FAILED = "failed"
    QUARANTINED = "quarantined"


@dataclass(frozen=True)
class ScanStatus:
    scan: StoredScan
    results: StepResults
    attempts: Attempts
    state: ScanState

    @property
    def retries_exhausted(self) -> bool:
        return self.attempts.count >= MAX_ATTEMPTS

    @property
    def is_pending(self) -> bool:
        return self.state not in (ScanState.DONE, ScanState.QUARANTINED) and not self.retries_exhausted

    @property
    def error(self) -> str:
        return self.attempts.error or PROCESS_KILLED_MESSAGE

    @property
    def was_interrupted(self) -> bool:
        """Whether the process of the last attempt was killed, by this scan or by something else."""
        return self.attempts.count > 0 and self.attempts.error_code != ErrorCode.STEP_FAILED

    def write_attempts(self, count: int, error: str | None = None, code: ErrorCode | None = None) -> None:
        attempts = Attempts(missing=self.attempts.missing, count=count, error=error, error_code=code)
        attempts.write(get_attempts_path(self.scan))

    def clear_attempts(self) -> None:
        get_attempts_path(self.scan).unlink(missing_ok=True)

    def read_rejection(self) -> QuarantineRecord | None:
        return next((result.read_rejection() for result in self.results.values() if result.is_rejected), None)


@dataclass(frozen=True)
class StoreStatus:
    models: ModelSet
    scans: list[ScanStatus]
    quarantine: list[QuarantineRecord]

    def list_pending_patients(self) -> list[str]:
        """Return the patients to process: new scans, then stale ones, then retries; oldest first in each."""

        def get_priority(status: ScanStatus) -> tuple[int, bool, str]:
            return status.attempts.count, status.state != ScanState.NEW, status.scan.record.ingested_at

        pending_scans = sorted((status for status in self.scans if status.is_pending), key=get_priority)
        return list(dict.fromkeys(status.scan.record.patient for status in pending_scans))

    def get_patients(self, *states: ScanState) -> set[str]:
        return {status.scan.record.patient for status in self.scans if status.state in states}


def load_store_status(home: Home, models: ModelSet) -> StoreStatus:
    """Return the status of every scan under `models`. Reads one record and one directory listing per scan."""
    return _build_store_status(home, models, [get_scan_status(scan, models) for scan in list_all_scans(home)])


def refresh_store_status(home: Home, previous: StoreStatus, patients: Set[str]) -> StoreStatus:
    """Reload only `patients`. The caller must have held the home's lock since `previous` was loaded."""
    if (models := read_champions(home)) != previous.models:
        return load_store_status(home, models)
    scans = [
        get_scan_status(status.scan.reload_entries(), models)
        if status.scan.record.patient in patients
        else status
        for status in previous.scans
    ]
    return _build_store_status(home, models, scans)


def _build_store_status(home: Home, models: ModelSet, scans: list[ScanStatus]) -> StoreStatus:
    rejections = [rejection for status in scans if (rejection := status.read_rejection())]
    return StoreStatus(models, scans, read_quarantine_records(home) + rejections)


def get_scan_status(scan: StoredScan, models: ModelSet) -> ScanStatus:
    results, tasks = get_step_results(scan, models), list_tasks(scan.record.modality)
    missing = [result.name for result in results.values() if result.is_missing]
    missing += [task.name for task in tasks if task.name not in models]  # No sync has fetched its champion.
    stored = read_attempts(scan)
    attempts = stored if stored and stored.missing == missing else Attempts(missing=missing)
    if attempts.error or attempts.count >= MAX_ATTEMPTS:
        state = ScanState.FAILED
    elif missing or stored:  # With nothing missing, the run was killed before it reported to Dagster.
        has_results = any(entry.startswith(tasks[0].output_step.name) for entry in scan.entries)
        state = ScanState.STALE if has_results else ScanState.NEW
    elif any(result.is_rejected for result in results.values()):
        state = ScanState.QUARANTINED
    else:
        state = ScanState.DONE
    return ScanStatus(scan, results, attempts, state)
