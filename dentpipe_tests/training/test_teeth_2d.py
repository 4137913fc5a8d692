from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.tasks.xray_teeth.model import XrayTeethModel
from dentpipe.tasks.xray_teeth.numbering import number_teeth
from dentpipe.tasks.xray_teeth.training.train import train_xray_teeth
from dentpipe.tasks.xray_teeth.view_classifier import ImageClass, ViewClassifier, classify_view
from dentpipe.teeth.detector import Detector, compute_box_iou, detect_teeth
from dentpipe.teeth.fdi import PERMANENT_NUMBERS
from dentpipe.teeth.result import View
from dentpipe.teeth.segmenter import Segmenter, paste_masks, segment_teeth
from dentpipe.training.annotations import AnnotatedImage, rasterize_polygon
from dentpipe.training.detector import (
    build_grid_targets,
    copy_pretrained_weights,
    sample_augmented_view,
    train_detector,
)
from dentpipe.training.loop import Schedule
from dentpipe.training.segmenter import train_segmenter
from recipes.view_classifier import train_classifier

LABELS = np.zeros((64, 96), np.uint8)
LABELS[8:52, 10:38], LABELS[14:58, 56:72] = 16, 21
CASE = AnnotatedImage.from_labels((LABELS > 0)[None], LABELS)
seeds = st.integers(0, 2**31)


def test_flip_mirrors_boxes_and_numbers():
    assert CASE.boxes.tolist() == [[10, 8, 38, 52], [56, 14, 72, 58]]
    assert CASE.flip_horizontal().boxes[0].tolist() == [58, 8, 86, 52]
    assert CASE.flip_horizontal().numbers == [26, 11]
    assert AnnotatedImage.from_labels(CASE.image, (LABELS > 0) * 101).numbers == [None]


@given(seeds)
def test_augmented_polygons_and_sides_match_pixels(seed):
    view = sample_augmented_view(CASE, (160, 128), np.random.default_rng(seed))
    for polygon in view.polygons:
        polygon_mask = rasterize_polygon(polygon, (160, 128))
        shifts = [(dy, dx) for dy in (-3, 0, 3) for dx in (-3, 0, 3)]
        assert max(
            shifts, key=lambda shift: (np.roll(polygon_mask, shift, (0, 1)) * view.image[0]).sum()
        ) == (0, 0)
    assert view.numbers == ([16, 21] if view.boxes[0, 0] < view.boxes[1, 0] else [26, 11])


def test_each_tooth_has_a_heatmap_peak():
    heatmap, boxes, index = build_grid_targets(CASE)
    assert {PERMANENT_NUMBERS[class_index] for class_index in index[heatmap == 1]} == {16, 21}
    assert {tuple(box) for box in boxes[:, heatmap == 1].T} == set(map(tuple, CASE.boxes))


def test_copied_weights_give_same_output_on_three_channels():
    source_network, network, image = Segmenter(1).eval(), Segmenter(3).eval(), torch.rand(1, 1, 32, 32)
    copy_pretrained_weights(network, source_network)
    torch.testing.assert_close(network(image.expand(1, 3, 32, 32)), source_network(image))


def test_detector_learns_boxes_and_primary_and_permanent_numbers(tmp_path):
    torch.manual_seed(0)
    detector, case = Detector(1, detects_primary_teeth=True), replace(CASE, numbers=[55, 21])
    views = cycle([case, case.flip_horizontal()])
    train_detector(detector, lambda _: next(views), Schedule(steps=60), tmp_path / "checkpoint", batch_size=2)
    detections = detect_teeth(detector, case.image)
    iou = compute_box_iou(case.boxes, detections.boxes)
    assert iou.max(1).min() > 0.7
    assert number_teeth(detections[iou.argmax(1)])[0] == case.numbers


def test_segmenter_learns_masks(tmp_path):
    torch.manual_seed(0)
    segmenter = Segmenter(1)
    train_segmenter(segmenter, [CASE], Schedule(steps=40), tmp_path / "checkpoint", batch_size=4)
    mask = paste_masks(
        segment_teeth(segmenter, CASE.image, CASE.boxes), CASE.boxes, CASE.numbers, LABELS.shape
    )
    assert (mask == LABELS).mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("config", [{}, {"detects_primary_teeth": True}])
def test_training_updates_detector_and_segmenter_and_accepts_edentulous_images(config, tmp_path):
    model = XrayTeethModel(config)
    initial_weights = {name: weight.clone() for name, weight in model.named_parameters()}
    train_xray_teeth(model, [CASE, AnnotatedImage(CASE.image, [], [])], Schedule(steps=1), tmp_path)
    changed_modules = {
        name.split(".")[0]
        for name, weight in model.named_parameters()
        if (weight != initial_weights[name]).any()
    }
    assert changed_modules == {"detector", "segmenter"}
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_view_classifier_separates_xray_from_negative_samples(tmp_path):
    torch.manual_seed(0)
    classifier, image = ViewClassifier(), CASE.image[0]
    images = dict.fromkeys(View, (image[:, :48],)) | {View.PANORAMIC: [image]}
    train_classifier(classifier, images, [], Schedule(steps=20), tmp_path / "checkpoint")
    noise = np.random.default_rng(0).random((96, 96), np.float32)
    assert (
        classify_view(classifier, noise)[0, ImageClass.OTHER]
        > 2 * classify_view(classifier, image)[0, ImageClass.OTHER]
    )
