import numpy as np
import pytest

from dentpipe.tasks.caries.lesions import assign_regions_to_teeth, measure_lesions
from dentpipe.tasks.caries.metrics import score_caries
from dentpipe.tasks.caries.result import Caries
from dentpipe.teeth.fdi import ToothType
from dentpipe.teeth.result import View, XrayTeeth, XrayTooth

TEETH = XrayTeeth(
    np.repeat([36, 37, 38], 4).astype(np.uint8)[None],
    [
        XrayTooth(label=fdi, fdi=fdi, type=ToothType.MOLAR, confidence=1, box=(x, 0, x + 4, 1))
        for fdi, x in ((36, 0), (37, 4), (38, 8))
    ],
    View.PANORAMIC,
    [],
)


def compute_scores(predicted, ground_truth):
    mask, true_mask = (np.array([[pixel == "#" for pixel in row]]) for row in (predicted, ground_truth))
    candidates = assign_regions_to_teeth(mask, TEETH)
    caries_prediction = Caries(mask, measure_lesions(candidates, [1] * len(candidates), TEETH, None))
    return {
        score.metric.removeprefix("caries_"): score.value
        for score in score_caries(caries_prediction, true_mask, TEETH)
    }


def test_metrics_with_one_true_positive_false_negative_and_false_positive():
    assert compute_scores("##.......#..", "###..#......") == pytest.approx(
        {
            "accuracy": 9 / 12,
            "precision": 2 / 3,
            "sensitivity": 2 / 4,
            "specificity": 7 / 8,
            "dice": 4 / 7,
            "iou": 2 / 5,
            "lesion_sensitivity": 1 / 2,
            "false_marks": 1,
            "tooth_f1": 1 / 2,
        }
    )


def test_tooth_f1_ignores_lesion_location():
    metrics = compute_scores("#...........", "..#.........")
    assert (metrics["tooth_f1"], metrics["lesion_sensitivity"], metrics["dice"]) == (1, 0, 0)


def test_true_negative_image_has_no_dice():
    assert compute_scores("." * 12, "." * 12) == {
        "accuracy": 1,
        "specificity": 1,
        "false_marks": 0,
        "sound_unmarked": 1,
    }


def test_false_positives_on_negative_image():
    metrics = compute_scores("#.#.........", "." * 12)
    assert (metrics["sound_unmarked"], metrics["false_marks"], metrics["tooth_f1"]) == (0, 2, 0)


def test_empty_prediction_scores_zero_and_omits_precision():
    metrics = compute_scores("." * 12, "##..........")
    assert metrics["dice"] == metrics["sensitivity"] == metrics["tooth_f1"] == 0
    assert "precision" not in metrics
