"""The step graph and the cache keys, both derived from the task specs.

A key hashes the keys of the step's inputs, its code version and the weights that it depends on. Changing
the arguments of `_compute_key` invalidates every stored result.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

from dentpipe.storage.champions import ModelSet
from dentpipe.storage.files import compute_fingerprint
from dentpipe.storage.results import StepResult, StepResults
from dentpipe.storage.scans import StoredScan
from dentpipe.tasks.registry import get_task, get_tasks, list_tasks
from dentpipe.tasks.spec import Table, TaskSpec

QUALITY_STEP, SCORES_STEP = "quality", "scores"
QUALITY_VERSION, SCORES_VERSION = "1", "1"
SCORES_TABLE = Table("scores", {"model": "varchar", "metric": "varchar", "value": "double", "fdi": "integer"})

_compute_key = lru_cache(compute_fingerprint)  # Most scans share their keys.


@dataclass(frozen=True)
class StepNode:
    """A step across all modalities. Steps of different modalities share a node if they share a name."""

    name: str
    description: str
    version: str
    upstream: tuple[str, ...]
    tasks: tuple[str, ...] = ()
    """The tasks whose model it runs."""
    table: Table | None = None
    previews: tuple[str, ...] = ()


@cache
def get_step_graph() -> dict[str, StepNode]:
    """Return every step by name, in topological order."""
    nodes: dict[str, StepNode] = {}
    tasks = get_tasks().values()
    for task in tasks:
        upstream = _list_output_steps(map(get_task, task.upstream))
        for step in task.steps:
            version = step.version
            names: tuple[str, ...] = (task.name,)
            if shared := nodes.get(step.name):
                version = ".".join(dict.fromkeys([shared.version, version]))
                upstream, names = tuple(dict.fromkeys(shared.upstream + upstream)), shared.tasks + names
            nodes[step.name] = StepNode(
                step.name, step.description, version, upstream, names, step.table, step.previews
            )
            upstream = (step.name,)
    checked_steps = _list_output_steps(task for task in tasks if task.check)
    description = "Each scan's measures, and the findings of the checks that need no labels."
    nodes[QUALITY_STEP] = StepNode(QUALITY_STEP, description, QUALITY_VERSION, checked_steps)
    description = "For each labelled scan, the metrics of the predictions against its ground truth."
    nodes[SCORES_STEP] = StepNode(
        SCORES_STEP, description, SCORES_VERSION, _list_output_steps(tasks), table=SCORES_TABLE
    )
    return nodes


def include_upstream(names: Collection[str]) -> list[str]:
    """Return the steps among `names` and all of their upstream steps, in topological order."""
    required_steps = set(names)
    for node in reversed(get_step_graph().values()):
        if node.name in required_steps:
            required_steps.update(node.upstream)
    return [name for name in get_step_graph() if name in required_steps]


def get_step_results(scan: StoredScan, models: ModelSet) -> StepResults:
    """Return the results that `scan` should have under `models`, in topological order.

    Steps downstream of a rejection, or of a task that is missing from `models`, are omitted.
    """
    results: StepResults = {}
    outputs: dict[str, StepResult] = {}
    for task in list_tasks(scan.record.modality):
        if task.name not in models or any(name not in outputs for name in task.upstream):
            continue
        inputs = [outputs[name] for name in task.upstream]
        input_keys = [result.key for result in inputs] or [_compute_key(scan.record.has_explicit_orientation)]
        weights_hashes = _merge_weights_hashes(inputs) | {task.name: models[task.name].weights_hash}
        for step in task.steps:
            key = _compute_key(*input_keys, step.version, *weights_hashes.values())
            results[step.name] = StepResult(scan, step.name, step.version, key, weights_hashes)
            if results[step.name].is_rejected:
                break
            input_keys = [key]
        else:
            outputs[task.name] = results[task.output_step.name]
    if checked_outputs := {name: result for name, result in outputs.items() if get_task(name).check}:
        results[QUALITY_STEP] = _plan_aggregate(scan, QUALITY_STEP, QUALITY_VERSION, checked_outputs)
    scored_outputs = {
        name: outputs[name] for name in outputs if get_task(name).accepts_labels(scan.label_kinds)
    }
    if scored_outputs and (label_record := scan.label_record):
        results[SCORES_STEP] = _plan_aggregate(
            scan, SCORES_STEP, SCORES_VERSION, scored_outputs, label_record.digest
        )
    return results


def _plan_aggregate(
    scan: StoredScan, step: str, version: str, outputs: dict[str, StepResult], *key_parts: str
) -> StepResult:
    """Plan a step that reads several tasks' `outputs`. A key that another output's key covers is left out."""
    ancestors = {name for task, result in outputs.items() for name in result.weights_hashes if name != task}
    input_keys = [result.key for task, result in outputs.items() if task not in ancestors]
    weights_hashes = _merge_weights_hashes(outputs.values())
    return StepResult(scan, step, version, _compute_key(*input_keys, version, *key_parts), weights_hashes)


def _merge_weights_hashes(results: Iterable[StepResult]) -> dict[str, str]:
    return {name: weights_hash for result in results for name, weights_hash in result.weights_hashes.items()}


def _list_output_steps(tasks: Iterable[TaskSpec]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(task.output_step.name for task in tasks))
