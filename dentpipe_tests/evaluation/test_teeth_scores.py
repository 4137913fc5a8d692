import numpy as np
import pytest

from dentpipe.evaluation.teeth import score_boxes, score_points, score_radiograph, score_volume
from dentpipe.imaging.volume import Volume
from dentpipe.teeth.fdi import ToothType
from dentpipe.teeth.result import CbctTeeth, Tooth, View, XrayTeeth, XrayTooth

AFFINE = np.diag([0.5, 1, 1, 1])
TOOTH_FIELDS = {"type": ToothType.INCISOR, "confidence": 0.9}


def make_labels(**starts):
    """Return a volume of 10x4x4 teeth; `t11=2` puts FDI 11 at index 2 of the first axis."""
    voxels = np.zeros((60, 6, 6), np.uint8)
    for name, start_index in starts.items():
        voxels[start_index : start_index + 10, 1:5, 1:5] = int(name[1:])
    return Volume(voxels, AFFINE)


def make_prediction(mask):
    labels = np.unique(mask.voxels)[1:].tolist()
    return CbctTeeth(
        mask, [Tooth(label=label, fdi=label if label < 100 else None, **TOOTH_FIELDS) for label in labels], []
    )


def index_scores(scores):
    return {(score.metric, score.fdi): score.value for score in scores}


def test_score_volume_with_shifted_missed_and_false_positive_teeth():
    scores = index_scores(
        score_volume(make_prediction(make_labels(t11=2, t13=40)), make_labels(t11=0, t12=20, t1=50))
    )
    assert scores["dice", 11] == pytest.approx(0.8)
    assert scores["hausdorff_mm", 11] == scores["hausdorff_mm", None] == pytest.approx(1.0)
    assert scores["dice", 12] == scores["dice", 13] == 0
    assert scores["dice", None] == pytest.approx(0.8 / 3)
    assert scores["numbering_f1", None] == 0.5
    assert (scores["identified", 11], scores["identified", 12]) == (1, 0)
    assert {fdi for _, fdi in scores} == {None, 11, 12, 13}


def test_swapped_numbers_lower_numbering_f1_only():
    scores = index_scores(
        score_volume(make_prediction(make_labels(t21=0, t11=20)), make_labels(t11=0, t21=20))
    )
    assert (scores["average_precision", None], scores["numbering_f1", None]) == (1, 0)


def test_score_volume_resamples_to_ground_truth_grid():
    mask = make_labels(t11=0, t12=20)
    flip_affine = np.array([[0, 0, -1, 59], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    ground_truth = Volume(mask.voxels[::-1].T, AFFINE @ flip_affine)
    assert index_scores(score_volume(make_prediction(mask), ground_truth))["dice", None] == 1


def test_no_teeth_yields_no_scores():
    assert (
        score_volume(make_prediction(make_labels()), make_labels())
        == score_points(make_prediction(make_labels()), {})
        == []
    )


def test_score_points():
    points = {11: (5.3, 2, 2), 12: (12, 2, 2), 14: (-50, 2, 2)}
    scores = index_scores(score_points(make_prediction(make_labels(t11=0, t13=20, t101=40)), points))
    assert [scores["identified", fdi] for fdi in points] == [1, 0, 0]
    assert scores["numbering_precision", None] == 1 / 2
    assert scores["numbering_recall", None] == 1 / 3


def test_score_radiograph_accepts_label_mask_and_per_tooth_masks():
    mask, ground_truth = (volume.voxels[..., 2].T for volume in (make_labels(t11=2), make_labels(t11=0)))
    prediction = XrayTeeth(
        mask, [XrayTooth(label=11, fdi=11, box=(2, 1, 12, 5), **TOOTH_FIELDS)], View.PANORAMIC, []
    )
    scores = index_scores(score_radiograph(prediction, ground_truth))
    assert scores == index_scores(score_radiograph(prediction, {11: ground_truth == 11}))
    assert (scores["numbering_f1", None], scores["dice", 11], scores["hausdorff_px", 11]) == (1, 0.8, 2)
    assert index_scores(score_radiograph(prediction, ground_truth, (1, 0.1)))[
        "hausdorff_mm", 11
    ] == pytest.approx(0.2)
    assert index_scores(score_boxes(prediction, {11: (0, 1, 10, 5)})).items() < scores.items()
    assert index_scores(score_boxes(prediction, {11: (6, 1, 16, 5)}))["numbering_f1", None] == 0
    with pytest.raises(ValueError, match="60x6"):
        score_radiograph(prediction, ground_truth.T)


@pytest.mark.parametrize(("fdi", "expected"), [(84, 1), (44, 0)])
def test_primary_tooth_is_scored_separately_from_its_successor(fdi, expected):
    mask, ground_truth = (
        make_labels(**{f"t{tooth_number}": 0}).voxels[..., 2].T for tooth_number in (fdi, 84)
    )
    tooth = XrayTooth(label=fdi, fdi=fdi, box=(0, 1, 10, 5), **TOOTH_FIELDS)
    scores = index_scores(score_radiograph(XrayTeeth(mask, [tooth], View.PANORAMIC, []), ground_truth))
    assert scores["identified", 84] == scores["dice", 84] == scores["numbering_f1", None] == expected
    assert scores["average_precision", None] == 1
