"""Computing the missing results of a stored scan."""

import time
from collections.abc import Collection
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from dentpipe.errors import UnusableScanError
from dentpipe.pipeline.outputs import StoredInputs, get_producer
from dentpipe.pipeline.plan import QUALITY_STEP, SCORES_STEP, get_step_results
from dentpipe.prediction import write_previews
from dentpipe.quality.input_ranges import check_input_range, read_input_ranges
from dentpipe.storage.champions import ModelSet
from dentpipe.storage.home import Home
from dentpipe.storage.results import StepResult
from dentpipe.storage.scans import StoredScan
from dentpipe.tasks.base import Summary
from dentpipe.tasks.registry import get_task


def compute_results(home: Home, scan: StoredScan, models: ModelSet, steps: Collection[str]) -> None:
    """Compute the missing results among `steps`, except those downstream of a rejection."""
    inputs = StoredInputs(scan, get_step_results(scan, models))
    model_directories = {name: model.get_directory(home) for name, model in models.items()}
    for step in [step for step in inputs.results if step in steps]:
        if not ((result := inputs.results.get(step)) and result.is_missing):
            continue
        start_time = time.perf_counter()
        try:
            with result.open_writer() as (directory, summary):
                if step == QUALITY_STEP:
                    summary |= _run_checks(result, inputs, model_directories)
                elif step == SCORES_STEP:
                    summary |= _run_scorers(result, inputs)
                else:
                    summary |= _run_model(result, inputs, model_directories, directory)
                summary["seconds"] = round(time.perf_counter() - start_time, 3)
        except UnusableScanError as error:
            result.write_rejection(error)
            inputs.results = get_step_results(scan.reload_entries(), models)


@lru_cache(maxsize=8)  # Models stay loaded from one patient to the next.
def _load_model(task_name: str, model_directory: Path) -> Any:
    return get_task(task_name).predictor(model_directory)


def _run_model(
    result: StepResult, inputs: StoredInputs, model_directories: dict[str, Path], output_directory: Path
) -> Summary:
    task, spec = get_producer(result)
    step = spec.implementation()
    inputs[spec.name] = output = step.predict(_load_model(task.name, model_directories[task.name]), inputs)
    step.save(output, output_directory)
    write_previews(spec, inputs, output_directory)
    return step.describe(output)


def _run_checks(result: StepResult, inputs: StoredInputs, model_directories: dict[str, Path]) -> Summary:
    assessments = [task.check(inputs) for task in map(get_task, result.weights_hashes) if task.check]
    measures = {name: value for assessment in assessments for name, value in assessment.measures.items()}
    findings = [finding for assessment in assessments for finding in assessment.findings]
    for name in result.weights_hashes:
        findings += check_input_range(measures, name, read_input_ranges(model_directories[name]))
    rounded_measures = {name: round(value, 4) for name, value in measures.items()}
    return {"measures": rounded_measures, "findings": [asdict(finding) for finding in findings]}


def _run_scorers(result: StepResult, inputs: StoredInputs) -> Summary:
    labels: Any = result.scan.load_labels()
    tables: Summary = {"scores": [], "matches": []}
    for task in map(get_task, result.weights_hashes):
        if task.accepts_labels(labels.kinds):
            scores, matches = task.scorer().score(inputs, labels)
            tables["scores"] += [{"model": task.name} | asdict(score) for score in scores]
            tables["matches"] += [{"model": task.name} | asdict(match) for match in matches]
    return tables
