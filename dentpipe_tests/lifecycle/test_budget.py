import pytest
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.errors import DentpipeError
from dentpipe.lifecycle.budget import TimeBudgetCallback, plan_steps

STEP_SECONDS = (0.1, 0.3)


def simulate_training(minutes, slowdown, load_seconds=0):
    """Return each network's executed steps, the callback and the elapsed minutes."""
    seconds, steps, executed = 0, plan_steps(minutes, STEP_SECONDS), []
    callback = TimeBudgetCallback(STEP_SECONDS, steps, minutes, lambda _: None, clock=lambda: seconds)
    seconds += load_seconds
    for cost in STEP_SECONDS:
        executed.append([])
        for step in callback.iter_steps("network", range(steps)):
            seconds += slowdown * cost
            executed[-1].append(step)
    return executed, callback, seconds / 60


def test_no_step_is_skipped_at_the_expected_speed():
    executed, callback, minutes = simulate_training(10, slowdown=1, load_seconds=60)
    assert executed == [list(range(1050))] * 2 and callback.skipped_steps == 0
    assert minutes == pytest.approx(8)


@given(st.floats(2, 30), st.floats(0.1, 10))
def test_every_schedule_ends_within_the_budget(budget, slowdown):
    executed, callback, minutes = simulate_training(budget, slowdown)
    assert minutes <= budget
    assert all(steps == sorted(set(steps)) and steps[-1] == callback.steps - 1 for steps in executed)
    assert callback.skipped_steps == sum(callback.steps - len(steps) for steps in executed)


def test_slow_loading_leaves_half_the_budget_for_steps():
    assert simulate_training(10, slowdown=2, load_seconds=3600)[2] == pytest.approx(65, abs=0.1)


def test_loss_curve_is_downsampled_and_ends_at_the_last_step():
    callback = TimeBudgetCallback([1], 1001, None, lambda _: None)
    for step in callback.iter_steps("network", range(1001)):
        callback.on_step_end("network", step, step)
    assert len(callback.points) <= 200
    assert (callback.points[0], callback.points[-1]) == (
        ("loss/network", 6, 2.5),
        ("loss/network", 1001, 998),
    )


def test_nan_loss_raises():
    with pytest.raises(DentpipeError, match="diverged at step 3"):
        TimeBudgetCallback([1], 10, None, lambda _: None).on_step_end("network", 2, float("nan"))
