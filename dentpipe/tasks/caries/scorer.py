from collections import defaultdict
from typing import Any

import numpy as np

from dentpipe.evaluation.detection import Match
from dentpipe.evaluation.score import Score
from dentpipe.tasks.base import Scorer, StepInputs, SubgroupMetric
from dentpipe.tasks.caries.lesions import assign_regions_to_teeth
from dentpipe.tasks.caries.metrics import match_lesions, score_caries
from dentpipe.tasks.caries.spec import CARIES_STEP
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.teeth.result import XrayTeeth

NEGATIVE_IMAGE_METRIC = "caries_sound_unmarked"


class CariesScorer(Scorer):
    def score(self, inputs: StepInputs, labels: Any) -> tuple[list[Score], list[Match]]:
        caries, teeth = inputs[CARIES_STEP], inputs[TEETH_STEP]
        return score_caries(caries, labels.caries, teeth), match_lesions(caries, labels.caries)

    def score_subgroups(
        self, inputs: StepInputs, labels: Any, scores: list[Score], metric: str
    ) -> dict[SubgroupMetric, float]:
        """Return the Dice for each tooth type with a labelled lesion. Images without one are a subgroup."""
        ground_truth = _group_pixels_by_type(labels.caries, inputs[TEETH_STEP])
        predicted_pixels = _group_pixels_by_type(inputs[CARIES_STEP].mask, inputs[TEETH_STEP])
        values = {
            SubgroupMetric("lesions", "none", score.metric): score.value
            for score in scores
            if score.metric == NEGATIVE_IMAGE_METRIC
        }
        for tooth_type, pixels in ground_truth.items():
            dice = (
                2
                * len(pixels & predicted_pixels[tooth_type])
                / (len(pixels) + len(predicted_pixels[tooth_type]))
            )
            values[SubgroupMetric("tooth type", tooth_type, metric)] = dice
        return values


def _group_pixels_by_type(mask: np.ndarray, teeth: XrayTeeth) -> dict[str, set[int]]:
    type_by_label = {tooth.label: tooth.type.value for tooth in teeth.teeth}
    pixels: dict[str, set[int]] = defaultdict(set)
    for region in assign_regions_to_teeth(mask, teeth):
        pixels[type_by_label[region.tooth_label]].update(
            np.ravel_multi_index(region.pixels, mask.shape).tolist()
        )
    return pixels
