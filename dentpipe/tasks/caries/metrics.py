"""Metrics of a caries prediction against a ground-truth lesion mask."""

import numpy as np

from dentpipe.evaluation.detection import Match, match_teeth
from dentpipe.evaluation.score import Score
from dentpipe.tasks.caries.lesions import assign_regions_to_teeth, iter_regions
from dentpipe.tasks.caries.result import Caries
from dentpipe.teeth.crop import convert_box_to_slices
from dentpipe.teeth.result import XrayTeeth


def score_caries(predicted: Caries, ground_truth: np.ndarray, teeth: XrayTeeth) -> list[Score]:
    """Return the metrics of one image, as defined in docs/caries.md.

    Ratios with a zero denominator are omitted. An image without lesions has `caries_sound_unmarked` instead
    of Dice and IoU, which would be 0 or undefined.
    """
    ground_truth = ground_truth.astype(bool)
    predicted_area, true_area = int(np.count_nonzero(predicted.mask)), int(np.count_nonzero(ground_truth))
    true_positives = int(np.count_nonzero(predicted.mask & ground_truth))
    true_negatives = ground_truth.size - predicted_area - true_area + true_positives
    is_detected = [bool(predicted.mask[pixels].any()) for pixels in iter_regions(ground_truth)]
    predicted_teeth = {lesion.tooth_label for lesion in predicted.lesions}
    true_teeth = {candidate.tooth_label for candidate in assign_regions_to_teeth(ground_truth, teeth)}
    ratios: dict[str, tuple[float, float]] = {
        "accuracy": (true_positives + true_negatives, ground_truth.size),
        "precision": (true_positives, predicted_area),
        "sensitivity": (true_positives, true_area),
        "specificity": (true_negatives, ground_truth.size - true_area),
        "lesion_sensitivity": (sum(is_detected), len(is_detected)),
        "false_marks": (sum(not ground_truth[pixels].any() for pixels in iter_regions(predicted.mask)), 1),
        "tooth_f1": (2 * len(predicted_teeth & true_teeth), len(predicted_teeth) + len(true_teeth)),
    }
    if true_area:
        ratios |= {
            "dice": (2 * true_positives, predicted_area + true_area),
            "iou": (true_positives, predicted_area + true_area - true_positives),
        }
    else:
        ratios |= {"sound_unmarked": (predicted_area == 0, 1)}
    return [
        Score(f"caries_{name}", float(numerator / denominator))
        for name, (numerator, denominator) in ratios.items()
        if denominator
    ]


def match_lesions(predicted: Caries, ground_truth: np.ndarray) -> list[Match]:
    """Match each predicted region to one overlapping ground-truth lesion, for cohort-level curves."""
    lesions, regions = (list(iter_regions(ground_truth.astype(bool))), list(iter_regions(predicted.mask)))
    region_labels = np.zeros(ground_truth.shape, np.int32)
    confidence_map = np.zeros(ground_truth.shape, np.float32)
    for number, pixels in enumerate(lesions, 1):
        region_labels[pixels] = number
    for lesion in sorted(predicted.lesions, key=lambda lesion: lesion.confidence):
        confidence_map[convert_box_to_slices(lesion.box, 0, ground_truth.shape)] = lesion.confidence
    intersections = [np.bincount(region_labels[pixels], minlength=len(lesions) + 1)[1:] for pixels in regions]
    confidence = [round(float(confidence_map[pixels].max()), 3) for pixels in regions]
    overlaps = np.reshape(intersections, (len(regions), len(lesions)))
    return match_teeth(overlaps, confidence, [None] * len(regions), [None] * len(lesions), threshold=1)
