"""The values that an evaluation compares on one held-out scan, and the subgroups of that scan."""

from collections.abc import Iterator, Sequence
from typing import Any

from dentpipe.evaluation.score import Score
from dentpipe.pipeline.outputs import StoredInputs
from dentpipe.pipeline.plan import SCORES_STEP
from dentpipe.storage.results import StepResults
from dentpipe.storage.scans import StoredScan
from dentpipe.tasks.base import SubgroupMetric
from dentpipe.tasks.registry import get_task, list_lineage

OVERALL = "overall"


def select_main_metric(model: str, scans: Sequence[StoredScan]) -> str:
    """Return the metric of the first label kind that half of the labelled `scans` have, else of the last."""
    kinds, kind_sets = get_task(model).label_kinds, [scan.label_kinds for scan in scans if scan.label_record]
    common_kinds = (
        kind for kind in kinds if 2 * sum(kind.name in names for names in kind_sets) >= len(kind_sets)
    )
    return next(common_kinds, kinds[-1]).metric


def read_scores(results: StepResults, model: str) -> list[Score] | None:
    """Return the scores of `model`, or None if it or an upstream task rejected the scan."""
    output_result = results.get(get_task(model).output_step.name)
    if not (output_result and output_result.is_done and SCORES_STEP in results):
        return None
    rows = results[SCORES_STEP].read_summary()["scores"]
    return [Score(row["metric"], row["value"], row["fdi"]) for row in rows if row["model"] == model]


def get_main_value(model: str, metric: str, results: StepResults) -> float | None:
    """Return 0 if `model` rejected the scan; None if an upstream task did, or `metric` does not apply."""
    if (scores := read_scores(results, model)) is None:
        return 0.0 if get_task(model).steps[0].name in results else None
    return _get_scan_metrics(scores).get(metric)


def iter_paired_values(
    model: str, metric: str, scan: StoredScan, champion: StepResults, challenger: StepResults
) -> Iterator[tuple[SubgroupMetric, float, float]]:
    """Yield each evaluation row that `scan` counts in, with the champion's and the challenger's value."""
    scorer = get_task(model).scorer()
    labels: Any = scan.reload_entries().load_labels()
    scored_inputs = [
        (StoredInputs(scan, results), read_scores(results, model)) for results in (champion, challenger)
    ]
    old_metrics, new_metrics = (_get_scan_metrics(scores or []) for _, scores in scored_inputs)
    for name in sorted(old_metrics.keys() & new_metrics.keys() - {metric}):
        yield SubgroupMetric(OVERALL, "all", name), old_metrics[name], new_metrics[name]

    # A missing value is 0 if that version rejected the scan, else 1: it correctly predicted nothing.
    old_default, new_default = (float(scores is not None) for _, scores in scored_inputs)
    if metric in old_metrics or metric in new_metrics:
        inputs = next(inputs for inputs, scores in scored_inputs if scores is not None)
        main_values = old_metrics.get(metric, old_default), new_metrics.get(metric, new_default)
        for dimension, subgroup in _get_subgroups(model, inputs).items():
            yield SubgroupMetric(dimension, subgroup, metric), *main_values
    old_rows, new_rows = (
        {} if scores is None else scorer.score_subgroups(inputs, labels, scores, metric)
        for inputs, scores in scored_inputs
    )
    for row in sorted(old_rows.keys() | new_rows.keys()):
        yield row, old_rows.get(row, old_default), new_rows.get(row, new_default)


def _get_subgroups(model: str, inputs: StoredInputs) -> dict[str, str]:
    record = inputs.stored_scan.record
    subgroups = {OVERALL: "all", "cohort": record.cohort, "scanner": record.scanner or "not stated"}
    for task in list_lineage(get_task(model)):
        summary = inputs.results[task.output_step.name].read_summary()
        scores = read_scores(inputs.results, task.name) or []
        attributes = task.scorer().get_subgroups(inputs, summary, scores)
        subgroups |= {name: "yes" if value else "no" for name, value in attributes.items()}
    return subgroups


def _get_scan_metrics(scores: list[Score]) -> dict[str, float]:
    return {score.metric: score.value for score in scores if score.fdi is None}
