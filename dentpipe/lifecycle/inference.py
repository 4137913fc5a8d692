"""Running any version on stored scans. Results are written to the store, and existing ones are reused."""

import time
from collections.abc import Collection, Sequence

from dentpipe.errors import DentpipeError
from dentpipe.pipeline.outputs import StoredInputs
from dentpipe.pipeline.plan import QUALITY_STEP, get_step_graph, get_step_results
from dentpipe.pipeline.runner import compute_results
from dentpipe.prediction import run_task
from dentpipe.storage.champions import ModelSet
from dentpipe.storage.home import Home
from dentpipe.storage.results import StepResults
from dentpipe.storage.scans import StoredScan, get_scan
from dentpipe.tasks.base import StepInputs
from dentpipe.tasks.registry import get_task, list_upstream_steps

MAX_TIMED_SCANS = 5
MAX_TIMING_SECONDS = 5


def ensure_results(
    home: Home, scan: StoredScan, models: ModelSet, steps: Collection[str] | None = None
) -> StepResults:
    """Return the scan's results after computing `steps` (default: all except `quality`)."""
    steps = get_step_graph().keys() - {QUALITY_STEP} if steps is None else steps
    results = get_step_results(scan.reload_entries(), models)
    if not any(result.is_missing for step, result in results.items() if step in steps):
        return results
    with home.lock_patient(scan.record.patient):
        require_scans(home, [scan])
        compute_results(home, scan.reload_entries(), models, steps)
    return get_step_results(scan.reload_entries(), models)


def are_scans_present(home: Home, scans: Sequence[StoredScan]) -> bool:
    return all(get_scan(home, scan.record.patient, scan.record.content_hash) for scan in scans)


def require_scans(home: Home, scans: Sequence[StoredScan]) -> None:
    if not are_scans_present(home, scans):
        raise DentpipeError("A scan was erased or replaced during this run. Run the command again.")


def measure_inference_seconds(
    home: Home, model: str, model_sets: Sequence[ModelSet], scans: Sequence[StoredScan]
) -> list[float | None]:
    """Return the mean CPU time of `model` in each model set, on a few of `scans`, which none may reject.

    Stored timings depend on the load at that time, so the versions are timed again, in alternating order.
    The values are None if `scans` is empty.
    """
    task = get_task(model)
    predictors = list(enumerate(task.predictor(models[model].get_directory(home)) for models in model_sets))
    total_seconds, scan_count = [0.0] * len(model_sets), 0
    for scan_count, scan in enumerate(scans[:MAX_TIMED_SCANS], 1):
        stored_inputs = StoredInputs(scan, get_step_results(scan.reload_entries(), model_sets[0]))
        inputs = StepInputs(stored_inputs.scan, has_explicit_orientation=True)
        inputs |= {step: stored_inputs[step] for step in list_upstream_steps(task)}
        for index, predictor in predictors if scan_count % 2 else reversed(predictors):
            start_time = time.process_time()
            run_task(task, predictor, inputs)
            total_seconds[index] += time.process_time() - start_time
        if scan_count >= len(model_sets) and sum(total_seconds) > MAX_TIMING_SECONDS:
            break
    return [total / scan_count if scan_count else None for total in total_seconds]
