"""The built-in tasks, and those that other packages declare in the entry point group `dentpipe.tasks`."""

import pkgutil
from functools import cache
from importlib.metadata import entry_points

from dentpipe.errors import DentpipeError
from dentpipe.quality.findings import RULE_CHECKS, QualityCheck
from dentpipe.tasks.spec import Modality, TaskSpec

ENTRY_POINT_GROUP = "dentpipe.tasks"
BUILT_IN_TASKS = (
    "dentpipe.tasks.cbct_teeth.spec:TASK",
    "dentpipe.tasks.xray_teeth.spec:TASK",
    "dentpipe.tasks.caries.spec:TASK",
)
RESERVED_STEP_NAMES = {
    *("raw_scans", "labels", "quality", "scores", "champions", "evaluations", "cohort_health"),  # Assets
    *("scans", "quarantine", "drift", "reviews", "other_scores", "promotions", "versions"),  # dbt sources
}


@cache
def get_tasks() -> dict[str, TaskSpec]:
    """Return every task by name, each after its upstream tasks."""
    plugins = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry_point: entry_point.name)
    return sort_tasks([_load_task(path) for path in (*BUILT_IN_TASKS, *(plugin.value for plugin in plugins))])


def get_task(name: str) -> TaskSpec:
    if name not in get_tasks():
        raise DentpipeError(f"Unknown model {name!r}; expected one of: {', '.join(get_tasks())}.")
    return get_tasks()[name]


def list_tasks(modality: Modality) -> list[TaskSpec]:
    return [task for task in get_tasks().values() if task.modality == modality]


def list_lineage(task: TaskSpec) -> list[TaskSpec]:
    """Return the transitive upstream tasks of `task` in dependency order, followed by `task`."""
    ancestors = (ancestor for name in task.upstream for ancestor in list_lineage(get_task(name)))
    return [*dict.fromkeys(ancestors), task]


def list_upstream_steps(task: TaskSpec) -> list[str]:
    return [step.name for upstream in list_lineage(task)[:-1] for step in upstream.steps]


def get_rules() -> dict[str, QualityCheck]:
    """Return the check of every rule, including those that tasks declare."""
    return RULE_CHECKS | {rule: check for task in get_tasks().values() for rule, check in task.rules.items()}


def sort_tasks(tasks: list[TaskSpec]) -> dict[str, TaskSpec]:
    """Validate `tasks` and sort them topologically, otherwise keeping their order."""
    sorted_tasks: dict[str, TaskSpec] = {}
    pending_tasks = list(tasks)
    while pending_tasks:
        task = next((task for task in pending_tasks if sorted_tasks.keys() >= set(task.upstream)), None)
        if task is None:
            name, upstream = pending_tasks[0].name, pending_tasks[0].upstream
            raise DentpipeError(f"Task {name!r} has unknown or cyclic upstream tasks: {upstream}.")
        _validate_task(task, sorted_tasks)
        sorted_tasks[task.name] = task
        pending_tasks.remove(task)
    return sorted_tasks


def _validate_task(task: TaskSpec, registered: dict[str, TaskSpec]) -> None:
    modality_tasks = [
        other_task for other_task in registered.values() if other_task.modality == task.modality
    ]
    used_names = RESERVED_STEP_NAMES | {
        step.name for other_task in modality_tasks for step in other_task.steps
    }
    if task.name in registered:
        raise DentpipeError(f"Task {task.name!r} is registered twice.")
    if not (task.steps and task.pretrained and task.label_kinds):
        raise DentpipeError(f"Task {task.name!r} needs non-empty `steps`, `pretrained` and `label_kinds`.")
    if any(registered[name] not in modality_tasks for name in task.upstream):
        raise DentpipeError(f"The upstream tasks of {task.name!r} must have modality '{task.modality}'.")
    if duplicate_names := [step.name for step in task.steps if step.name in used_names]:
        raise DentpipeError(
            f"Task {task.name!r} has a step name that is already in use: {duplicate_names[0]!r}."
        )


def _load_task(path: str) -> TaskSpec:
    try:
        task = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise DentpipeError(f"Cannot import the task {path!r}: {error}.") from error
    if not isinstance(task, TaskSpec):
        raise DentpipeError(f"Expected {path!r} to be a TaskSpec; got {type(task).__name__}.")
    return task
