import numpy as np
import pytest
import torch

from dentpipe.teeth.detector import Detections, Detector, apply_nms, compute_box_iou, detect_teeth
from dentpipe.teeth.fdi import PERMANENT_NUMBERS, is_primary, to_permanent


def make_detections(*teeth):
    boxes, confidence, fdi_numbers = zip(*teeth, strict=True)
    one_hot = np.eye(32)[[PERMANENT_NUMBERS.index(to_permanent(fdi)) for fdi in fdi_numbers]]
    primary_flags = np.array([is_primary(fdi) for fdi in fdi_numbers], float)
    return Detections(
        np.array(boxes, float), np.array(confidence), np.full((len(teeth), 4), 0.25), one_hot, primary_flags
    )


def test_compute_box_iou():
    other_boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6]])
    assert compute_box_iou(other_boxes[:1], other_boxes)[0] == pytest.approx([1, 1 / 3, 0])


@pytest.mark.parametrize(("second", "count"), [(11, 1), (12, 2), (51, 2)])
def test_nms_keeps_overlapping_boxes_with_different_numbers(second, count):
    assert (
        len(apply_nms([make_detections(((0, 0, 20, 50), 0.9, 11), ((6, 0, 26, 50), 0.8, second))], 0.3))
        == count
    )


def test_nms_averages_boxes_and_drops_single_augmentation_detections():
    first_detections = make_detections(((0, 0, 20, 50), 0.8, 11), ((60, 0, 80, 50), 0.5, 23))
    detections = apply_nms([first_detections, make_detections(((2, 0, 22, 50), 0.8, 11))], 0.3)
    assert detections.boxes == pytest.approx(np.array([[1, 0, 21, 50]]))
    assert detections.confidence == pytest.approx([0.8])


def test_flip_horizontal_swaps_sides():
    mirrored_detections = make_detections(((10, 5, 30, 50), 0.9, 36)).flip_horizontal(100)
    assert mirrored_detections.boxes.tolist() == [[70, 5, 90, 50]]
    assert PERMANENT_NUMBERS[mirrored_detections.numbers.argmax()] == 46


def test_untrained_detector_returns_no_boxes_for_odd_image_size():
    torch.manual_seed(0)
    assert detect_teeth(Detector(3).eval(), np.zeros((3, 37, 51), np.float32)).boxes.shape == (0, 4)
