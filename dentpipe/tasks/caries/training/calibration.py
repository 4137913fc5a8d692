"""Choosing each view's thresholds and confidence calibration on validation examples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from dentpipe.tasks.caries.lesions import iter_regions
from dentpipe.tasks.caries.training.examples import CariesExample
from dentpipe.tasks.caries.unet import UNetCariesModel, ViewSettings, compute_region_features
from dentpipe.teeth.result import View

OUTLINE_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
MIN_REGION_COUNT = 5
"""True regions, and false ones, that a view needs; with fewer it keeps its settings."""


def calibrate_model(model: UNetCariesModel, examples: Sequence[CariesExample]) -> UNetCariesModel:
    """`model` with settings fitted to `examples`, which it must not have trained on."""
    settings = {}
    for view in View:
        view_examples = [example for example in examples if example.view is view]
        probability_maps = [model.predict_probabilities(example.image, view) for example in view_examples]
        settings[view] = calibrate_view(model.settings[view], probability_maps, view_examples)
    return replace(model, settings=settings)


def calibrate_view(
    settings: ViewSettings, maps: Sequence[np.ndarray], examples: Sequence[CariesExample]
) -> ViewSettings:
    """The calibrated settings with the best sum of lesion F1 and mean Dice over the probability `maps`."""
    candidates = [_fit_settings(replace(settings, outline=t), maps, examples) for t in OUTLINE_THRESHOLDS]
    return max(filter(None, candidates), key=lambda candidate: candidate[1], default=(settings, 0))[0]


def _fit_settings(
    settings: ViewSettings, maps: Sequence[np.ndarray], examples: Sequence[CariesExample]
) -> tuple[ViewSettings, float] | None:
    features, match_flags, lesion_count = [], [], 0
    for probabilities, example in zip(maps, examples, strict=True):
        ground_truth = (example.target >= 0.5) | (example.loss_weights == 0)
        lesion_count += len(example.lesion_points)
        for pixels in iter_regions(probabilities >= settings.outline):
            features.append(compute_region_features(probabilities[pixels]))
            match_flags.append(bool(ground_truth[pixels].any()))
    if min(match_flags.count(True), match_flags.count(False)) < MIN_REGION_COUNT:
        return None
    regression = LogisticRegression().fit(features, match_flags)
    hit_counts = np.take(match_flags, np.argsort(-regression.decision_function(features))).cumsum()
    f1 = float(
        (2 * hit_counts / (np.arange(1, len(match_flags) + 1) + max(lesion_count, hit_counts[-1]))).max()
    )
    # For calibrated probabilities F1 peaks at a threshold of half its maximum, which is stable on few images.
    calibration = np.append(regression.coef_, regression.intercept_).round(4).tolist()
    settings = replace(settings, calibration=tuple(calibration), confidence=round(f1 / 2, 3))
    dice = [
        _compute_dice(settings.filter_probabilities(probabilities) > 0, example.target >= 0.5)
        for probabilities, example in zip(maps, examples, strict=True)
        if len(example.lesion_points) and example.loss_weights.all()
    ]
    return settings, f1 + float(np.mean(dice or [0]))


def _compute_dice(predicted: np.ndarray, ground_truth: np.ndarray) -> float:
    return float(2 * (predicted & ground_truth).sum() / max(predicted.sum() + ground_truth.sum(), 1))
