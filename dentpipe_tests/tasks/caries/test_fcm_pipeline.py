import json

import numpy as np
import pytest
from skimage.exposure import match_histograms

from dentpipe.tasks.caries.fcm_pipeline import FcmPipeline, apply_mdot, match_histogram
from dentpipe.tasks.caries.features import FEATURES
from dentpipe.tasks.caries.model import load_caries_model


def test_match_histogram_agrees_with_scikit_image():
    rng = np.random.default_rng(0)
    image, reference = rng.beta(2, 5, (100, 100)), rng.beta(4, 2, (100, 100))
    matched = match_histogram(image, np.quantile(reference, np.linspace(0, 1, 257)))
    assert np.abs(matched - match_histograms(image, reference)).mean() < 0.002


def test_closing_fills_small_holes_without_shifting_large_ones():
    image = np.ones((40, 40), np.float32)
    image[20:26, 20:26] = 0
    expected = image.copy()
    image[5:10, 5:10] = 0
    closed = FcmPipeline(reference=[0, 1], matching=False, mean_filter=False).preprocess_image(image)
    np.testing.assert_array_equal(closed, expected)


def test_mdot_dilates_three_pixels_above_relaxed_threshold():
    membership = np.array([[90, 90, 90, 90, 200, 90, 85, 90, 90]], np.uint8)
    assert apply_mdot(membership > 100, membership, 100).tolist() == [[0, 1, 1, 1, 1, 1, 0, 1, 0]]


def test_pretrained_fcm_detects_cavity_and_reports_weights(draw_molars, models):
    radiograph, teeth = draw_molars(cavity=np.s_[95:115, 170:190])
    caries = load_caries_model(models / "caries-fcm").predict_caries(radiograph, teeth)
    (lesion,) = caries.lesions
    assert lesion.fdi == 36
    assert lesion.box == pytest.approx((170, 95, 190, 115), abs=4)
    weights = json.loads(json.dumps(caries.details))["feature_weights"]
    assert tuple(weights) == FEATURES
    assert sum(weights.values()) == pytest.approx(1, abs=0.001)


def test_pretrained_fcm_predicts_nothing_on_uniform_teeth(draw_molars, models):
    assert not load_caries_model(models / "caries-fcm").predict_caries(*draw_molars()).mask.any()
