"""Converting a time budget into steps, and keeping a training run within it."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from dentpipe.errors import DentpipeError

PLANNED_FRACTION = 0.7
"""The fraction of the budget that the steps take on one core. The rest is for loading and validation."""
LAST_STEP_FRACTION = 0.9
MIN_STEPS_FRACTION = 0.5
"""The fraction of the budget that the steps get even if loading has used all of it."""
MAX_CURVE_POINTS = 200
REPORT_INTERVAL_SECONDS = 15


def plan_steps(minutes: float, step_seconds: Sequence[float]) -> int:
    """Return the step count per network. It depends on no clock, so a command is reproducible."""
    return max(1, round(PLANNED_FRACTION * 60 * minutes / sum(step_seconds)))


class TimeBudgetCallback:
    """Collects loss curves, and skips steps of a run that would exceed its budget.

    Unlike early stopping, skipping lets the learning rate schedule finish its decay.
    """

    def __init__(
        self,
        step_seconds: Sequence[float],
        steps: int,
        minutes: float | None,
        report: Callable[[TimeBudgetCallback], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`step_seconds` is the expected duration of a step for each network, in training order."""
        self.pending_costs, self.total_cost = list(step_seconds), sum(step_seconds)
        self.steps, self.report, self.clock = steps, report, clock
        self.budget_seconds = 60 * minutes if minutes else math.inf
        self.start_time = self.report_time = clock()
        self.skipped_steps = 0
        self.prefix = self.message = ""
        self.points: list[tuple[str, int, float]] = []
        """The (metric, step, value) points that `report` has not yet logged and cleared."""
        self._losses: dict[str, list[float]] = defaultdict(list)

    @property
    def elapsed_seconds(self) -> float:
        return self.clock() - self.start_time

    def resume(self, elapsed_seconds: float, skipped_steps: int) -> None:
        self.start_time -= elapsed_seconds
        self.skipped_steps = skipped_steps

    def iter_steps(self, network: str, steps: range) -> Iterator[int]:
        relative_cost = self.pending_costs.pop(0) * len(steps) / self.steps
        if not steps:
            return
        remaining_seconds = LAST_STEP_FRACTION * self.budget_seconds - self.elapsed_seconds
        allowed_seconds = max(
            remaining_seconds * relative_cost / (relative_cost + sum(self.pending_costs)),
            MIN_STEPS_FRACTION * self.budget_seconds * relative_cost / self.total_cost,
        )
        start_time, index = self.clock(), 0
        while index < len(steps):
            yield steps[index]
            # After 50% of `allowed_seconds`, skip steps so that `index` reaches the last step at 100%.
            progress = 2 * (self.clock() - start_time) / allowed_seconds - 1
            min_index = min(int(len(steps) * progress), len(steps) - 1)
            self.skipped_steps += max(min_index - index - 1, 0)
            index = max(index + 1, min_index)

    def on_step_end(self, network: str, step: int, loss: float) -> None:
        if not math.isfinite(loss):
            raise DentpipeError(
                f"Training diverged at step {step + 1} with loss={loss}. Lower the learning rate."
            )
        losses, is_last = self._losses[network], step + 1 == self.steps
        losses.append(loss)
        if is_last or len(losses) >= self.steps / MAX_CURVE_POINTS:
            self.points.append((f"{self.prefix}loss/{network}", step + 1, fmean(losses)))
            self.message = (
                f"{self.prefix}{network}: step {step + 1} of {self.steps}, loss {fmean(losses):.4f}"
            )
            losses.clear()
        if is_last or self.clock() - self.report_time > REPORT_INTERVAL_SECONDS:
            self.report(self)
            self.report_time = self.clock()
