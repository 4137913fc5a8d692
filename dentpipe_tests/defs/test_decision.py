from copy import replace

import pytest

from dentpipe.defs.ingestion import decision
from dentpipe.defs.ingestion.decision import Decision, SensorState, StoreState, decide_tick, needs_store

WITH_WORKERS = SensorState(has_workers=True)


@pytest.mark.parametrize(
    ("status", "age_seconds", "expected"),
    [
        ("SUCCESS", 0, None),
        ("QUEUED", 3600, "A run is queued."),
        ("STARTING", 59, "A run is starting."),
        ("STARTED", 61, None),
        ("FAILURE", 59, "Waiting to retry."),
        ("FAILURE", 61, None),
    ],
)
def test_skip_reason_depends_on_last_run(status, age_seconds, expected):
    assert SensorState(last_run_status=status, last_run_age_seconds=age_seconds).skip_reason == expected


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (SensorState(), True),
        (SensorState(is_locked=True), False),
        (SensorState(has_inbox_changes=True), False),
        (SensorState(backoff_seconds=30), False),
        (SensorState(backoff_seconds=3600), True),
        (replace(WITH_WORKERS, is_locked=True), True),
        (replace(WITH_WORKERS, backoff_seconds=30), False),
        (replace(WITH_WORKERS, backoff_seconds=30, has_inbox_changes=True), True),
    ],
)
def test_store_is_loaded_only_when_needed(state, expected):
    assert needs_store(state) == expected


def test_inbox_change_launches_catch_up_unless_locked():
    state = SensorState(has_inbox_changes=True, backoff_seconds=30)
    assert decide_tick(state) == Decision(launch_catch_up=True)
    assert decide_tick(replace(state, is_locked=True)) == Decision(skip_reason="A run is in progress.")


def test_stale_store_launches_catch_up_and_resets_backoff():
    state = SensorState(store=StoreState(has_work=True))
    assert decide_tick(state) == Decision(launch_catch_up=True, backoff_seconds=0)


@pytest.mark.parametrize(("load_seconds", "expected"), [(0.5, 5), (100, 60)])
def test_idle_backoff_is_proportional_and_capped(load_seconds, expected):
    state = SensorState(store=StoreState(has_work=False, load_seconds=load_seconds))
    assert decide_tick(state) == Decision(skip_reason="Everything is up to date.", backoff_seconds=expected)


def test_unassigned_files_are_reported_when_idle():
    assert "inbox root" in decide_tick(SensorState(has_unassigned_files=True)).skip_reason


def test_workers_get_backlog_in_order_up_to_capacity(monkeypatch):
    monkeypatch.setattr(decision, "MAX_ACTIVE_RUNS", 3)
    store_state = StoreState(has_work=True, backlog=("a", "b", "c", "d"), busy_patients=frozenset({"b"}))
    state = replace(WITH_WORKERS, last_run_age_seconds=10, store=store_state)
    assert decide_tick(state) == Decision(patients=("a", "c"), backoff_seconds=0)
    saturated_state = replace(state, store=replace(store_state, busy_patients=frozenset("wxyz")))
    assert decide_tick(saturated_state) == Decision(
        skip_reason="Workers are processing the backlog.", backoff_seconds=0
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"last_run_age_seconds": decision.MAX_BATCH_SECONDS}, True),
        ({"has_inbox_changes": True}, True),
        ({"has_inbox_changes": True, "is_locked": True}, False),
    ],
)
def test_catch_up_beside_workers_needs_inbox_change_or_elapsed_batch(changes, expected):
    state = replace(WITH_WORKERS, last_run_age_seconds=10, store=StoreState(has_work=True, backlog=("a",)))
    assert decide_tick(replace(state, **changes)) == Decision(
        launch_catch_up=expected, patients=("a",), backoff_seconds=0
    )
