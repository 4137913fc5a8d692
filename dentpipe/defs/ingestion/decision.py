"""The sensor's decision, as pure functions of the state that it has read."""

import math
from dataclasses import dataclass

IDLE_BACKOFF_FACTOR, MAX_IDLE_BACKOFF_SECONDS = 10, 60
"""If the store has no work, its next load is delayed by this multiple of `load_seconds`."""
MAX_BATCH_SECONDS = 300
"""How long the backlog is processed before the inbox is ingested and the marts are built again."""
RUN_START_TIMEOUT_SECONDS = RETRY_DELAY_SECONDS = 60
MAX_ACTIVE_RUNS = 100
"""The rest of the backlog is not queued, so that new scans can take priority over it."""


@dataclass(frozen=True, kw_only=True)
class StoreState:
    has_work: bool
    backlog: tuple[str, ...] = ()
    """The patients for workers, by priority. Empty without workers, or until `champions` is materialized."""
    busy_patients: frozenset[str] = frozenset()
    """Those with an active or recently failed run. Counting failures limits retries during an outage."""
    load_seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class SensorState:
    is_locked: bool = False
    has_workers: bool = False
    last_run_status: str = "SUCCESS"
    """The `DagsterRunStatus` name of the latest `catch_up` run."""
    last_run_age_seconds: float = math.inf
    backoff_seconds: float = 0
    """The time until the next load of the store is due."""
    has_inbox_changes: bool = False
    has_unassigned_files: bool = False
    store: StoreState | None = None
    """None unless `needs_store`."""

    @property
    def skip_reason(self) -> str | None:
        """Why `catch_up` must not be launched, or None if it may be."""
        if self.is_locked:
            return "A run is in progress."
        if self.last_run_status == "QUEUED":
            return "A run is queued."
        if self.last_run_status in ("FAILURE", "CANCELED"):
            return "Waiting to retry." if self.last_run_age_seconds < RETRY_DELAY_SECONDS else None
        is_recent = self.last_run_age_seconds < RUN_START_TIMEOUT_SECONDS
        return "A run is starting." if is_recent and self.last_run_status != "SUCCESS" else None


@dataclass(frozen=True, kw_only=True)
class Decision:
    launch_catch_up: bool = False
    patients: tuple[str, ...] = ()
    """Each gets a `process_patient` run."""
    skip_reason: str | None = None
    backoff_seconds: float | None = None
    """None leaves the cursor unchanged."""


def needs_store(state: SensorState) -> bool:
    """Return whether `decide_tick` needs `state.store`, which takes time linear in the number of scans."""
    is_blocked = state.skip_reason is not None
    if not state.has_workers and (is_blocked or state.has_inbox_changes):
        return False
    is_backing_off = 0 < state.backoff_seconds <= MAX_IDLE_BACKOFF_SECONDS  # More: the clock was set back.
    return not is_backing_off or (state.has_inbox_changes and not is_blocked)


def decide_tick(state: SensorState) -> Decision:
    skip_reason, store = state.skip_reason, state.store
    should_ingest = state.has_inbox_changes and not skip_reason
    idle_reason = "Everything is up to date."
    if state.has_unassigned_files:
        idle_reason = "Files in the inbox root are ignored. Move them into a cohort's directory."
    if store is None:
        skip_reason = None if should_ingest else skip_reason or idle_reason
        return Decision(launch_catch_up=should_ingest, skip_reason=skip_reason)
    if store.backlog and state.last_run_age_seconds < MAX_BATCH_SECONDS:
        skip_reason = skip_reason or "Workers are processing the backlog."
    free_slots = max(MAX_ACTIVE_RUNS - len(store.busy_patients), 0)
    patients = tuple(patient for patient in store.backlog if patient not in store.busy_patients)[:free_slots]
    launch_catch_up = should_ingest or (store.has_work and not skip_reason)
    if launch_catch_up or patients:
        return Decision(launch_catch_up=launch_catch_up, patients=patients, backoff_seconds=0)
    backoff = 0 if skip_reason else min(IDLE_BACKOFF_FACTOR * store.load_seconds, MAX_IDLE_BACKOFF_SECONDS)
    return Decision(skip_reason=skip_reason or idle_reason, backoff_seconds=backoff)
