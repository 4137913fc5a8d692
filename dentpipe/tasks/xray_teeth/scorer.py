import cv2
import numpy as np

from dentpipe.evaluation.detection import Match
from dentpipe.evaluation.score import Score
from dentpipe.evaluation.teeth import match_boxes, score_boxes, score_radiograph
from dentpipe.imaging.labels import Labels
from dentpipe.tasks.base import StepInputs, Summary
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.tasks.teeth_base import TeethScorer, has_missing_teeth
from dentpipe.teeth.crop import estimate_molar_width
from dentpipe.teeth.result import View, XrayTeeth

MIN_METAL_CONTRAST = 2.6
MIN_METAL_WIDTH = 0.12
"""As a fraction of a molar's width."""


class XrayTeethScorer(TeethScorer):
    def score(self, inputs: StepInputs, labels: Labels) -> tuple[list[Score], list[Match]]:
        teeth, boxes = inputs[TEETH_STEP], labels.boxes or {}
        if labels.teeth_mask is None:
            return score_boxes(teeth, boxes), match_boxes(teeth, boxes)
        return score_radiograph(teeth, labels.teeth_mask, inputs.scan.spacing), match_boxes(teeth, boxes)

    def get_subgroups(self, inputs: StepInputs, summary: Summary, scores: list[Score]) -> dict[str, bool]:
        subgroups = {}
        if summary["teeth"]:
            subgroups["metal"] = has_metal(inputs.scan.normalize_intensity(), inputs[TEETH_STEP])
        if summary["view"] == View.PANORAMIC:
            subgroups["missing teeth"] = has_missing_teeth(summary, scores)
        return subgroups


def has_metal(image: np.ndarray, teeth: XrayTeeth) -> bool:
    """Return whether a tooth has a region far brighter than the median tooth pixel, such as a filling."""
    low, median = np.percentile(image[teeth.mask > 0], [10, 50])
    bright_mask = (image > min(median + MIN_METAL_CONTRAST * (median - low), 0.98)) & (teeth.mask > 0)
    kernel_size = max(round(MIN_METAL_WIDTH * estimate_molar_width(teeth)), 2)
    return bool(cv2.erode(bright_mask.astype(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)).any())
