"""The implementation that the CBCT and X-ray tooth tasks share."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from dentpipe.evaluation.score import Score
from dentpipe.imaging.labels import Labels
from dentpipe.tasks.base import Scorer, StepInputs, SubgroupMetric, Summary, parse_row
from dentpipe.teeth.fdi import PERMANENT_NUMBERS, ToothType, get_tooth_type, to_permanent

PER_TOOTH_METRICS = {"dice": "dice", "numbering_f1": "identified"}


class TeethScorer(Scorer):
    def score_subgroups(
        self, inputs: StepInputs, labels: Labels, scores: list[Score], metric: str
    ) -> dict[SubgroupMetric, float]:
        tooth_metric, values = PER_TOOTH_METRICS[metric], defaultdict(list)
        for score in scores:
            if score.metric == tooth_metric and score.fdi:
                values[get_tooth_type(score.fdi).value].append(score.value)
        return {SubgroupMetric("tooth type", name, tooth_metric): fmean(values[name]) for name in values}


def has_missing_teeth(summary: Summary, scores: list[Score]) -> bool:
    """Return whether a tooth other than a third molar is missing: by the labels, else by the prediction.

    A primary tooth counts as its successor.
    """
    labelled_numbers = {score.fdi for score in scores if score.metric == "identified"}
    present_numbers = {
        to_permanent(fdi) for fdi in labelled_numbers or [tooth["fdi"] for tooth in summary["teeth"]] if fdi
    }
    return any(fdi % 10 < 8 and fdi not in present_numbers for fdi in PERMANENT_NUMBERS)


def parse_teeth[T](summary: Summary, tooth_class: type[T]) -> list[T]:
    return [tooth_class(**parse_row(row) | {"type": ToothType(row["type"])}) for row in summary["teeth"]]


def relabel_mask(mask: np.ndarray, label_map: dict[int, int]) -> np.ndarray:
    lookup_table = np.array([label_map.get(label, label) for label in range(256)], np.uint8)
    return lookup_table[mask] if label_map else mask
