import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from dentpipe.evaluation import detection
from dentpipe.evaluation.detection import (
    Match,
    compute_average_precision,
    compute_confusion_matrix,
    compute_numbering_metrics,
    compute_precision_recall_curve,
    match_teeth,
)
from dentpipe.teeth.fdi import ALL_NUMBERS, PERMANENT_NUMBERS


@pytest.fixture
def matches():
    """11 is correct, a duplicate box on it is a false positive, 12 is predicted as 13, 14 is missed."""
    iou = np.array([[0.9, 0, 0], [0.6, 0, 0], [0, 0.5, 0.4]])
    return match_teeth(iou, [0.9, 0.8, 0.7], predicted=[11, None, 13], ground_truth=[11, 12, 14])


def test_numbering_metrics(matches):
    assert compute_numbering_metrics(matches) == pytest.approx(
        {"precision": 1 / 2, "recall": 1 / 3, "f1": 2 / 5}
    )


def test_precision_recall_curve_and_average_precision(matches):
    precision, recall, confidence = compute_precision_recall_curve(matches)
    assert precision == pytest.approx([1, 1 / 2, 2 / 3])
    assert recall == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    assert confidence == pytest.approx([0.9, 0.8, 0.7])
    assert compute_average_precision(matches) == pytest.approx(1 / 3 + 2 / 9)


def test_confusion_matrix(matches):
    class_labels = [*PERMANENT_NUMBERS, None]
    nonzero_cells = {
        (class_labels[true_index], class_labels[predicted_index])
        for true_index, predicted_index in np.argwhere(compute_confusion_matrix(matches))
    }
    assert nonzero_cells == {(11, 11), (12, 13), (14, None), (None, None)}


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.4, 0.5, 0.9]), st.booleans()), min_size=1))
def test_average_precision_equals_scikit_learn(detections):
    confidence, has_ground_truth = zip(*detections, (0.5, True), strict=True)
    matches = [
        Match(confidence=match_confidence, real=is_true_positive, predicted=None, truth=None)
        for match_confidence, is_true_positive in [*detections, (0.5, True)]
    ]
    assert compute_average_precision(matches) == pytest.approx(
        average_precision_score(has_ground_truth, confidence)
    )


def test_no_detections_score_zero():
    matches = match_teeth(np.zeros((0, 1)), [], [], [11])
    assert compute_average_precision(matches) == compute_numbering_metrics(matches)["f1"] == 0


def test_confusion_matrix_includes_primary_numbers_when_present(matches):
    confusion_matrix = compute_confusion_matrix(
        [*matches, Match(confidence=1, real=True, predicted=44, truth=84)]
    )
    assert confusion_matrix.shape == (53, 53)
    assert confusion_matrix[ALL_NUMBERS.index(84), ALL_NUMBERS.index(44)] == 1


def test_documented_names(matches):
    assert detection.identification(matches) == compute_numbering_metrics(matches)
    assert detection.average_precision(matches) == compute_average_precision(matches)
    assert len(detection.precision_recall_curve(matches)) == 3
    assert detection.confusion_matrix(matches).shape == (33, 33)
