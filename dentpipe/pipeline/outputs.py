"""Stored results, loaded as the objects that the steps returned. X-ray outputs are upright."""

from functools import cached_property
from typing import Any

from dentpipe.quality.corrections import relabel_summary
from dentpipe.storage.results import StepResult, StepResults
from dentpipe.storage.scans import StoredScan
from dentpipe.tasks.base import StepInputs
from dentpipe.tasks.registry import get_task
from dentpipe.tasks.spec import StepSpec, TaskSpec


def get_producer(result: StepResult) -> tuple[TaskSpec, StepSpec]:
    """Return the task and step that compute `result`, which must not be `quality` or `scores`."""
    task = get_task([*result.weights_hashes][-1])
    return task, next(step for step in task.steps if step.name == result.step)


def load_output(result: StepResult, label_map: dict[int, int] | None = None) -> Any:
    """Load the output of a task's step, with its tooth labels replaced according to `label_map`."""
    summary = relabel_summary(result.read_summary(), label_map or {})
    return get_producer(result)[1].implementation().load(result.directory, summary, label_map or {})


class StoredInputs(StepInputs):
    """Loads the pixels and each step's output from the store on first access."""

    def __init__(self, stored_scan: StoredScan, results: StepResults) -> None:
        self.stored_scan, self.results = stored_scan, results
        self.has_explicit_orientation = stored_scan.record.has_explicit_orientation

    @cached_property
    def scan(self) -> Any:
        return self.stored_scan.load()

    def __missing__(self, step: str) -> Any:
        return self.setdefault(step, load_output(self.results[step]))
