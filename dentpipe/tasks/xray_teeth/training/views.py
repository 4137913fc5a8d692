"""Batches for the X-ray detector: whole dentitions, or close-ups of a quadrant or a few teeth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dentpipe.training.annotations import AnnotatedImage
from dentpipe.training.detector import sample_augmented_view

PANORAMIC_SIZE = (384, 192)
CLOSE_UP_SIZES = ((128, 96), (96, 128), (192, 96), (224, 128))
"""Widths and heights. All views of a batch have one size."""
CLOSE_UP_PROBABILITY = 0.3
RANDOM_CENTER_PROBABILITY = 0.25
"""Of centring a view anywhere in the image, so that the skull and the margins are learnt as background."""
MAX_INTRAORAL_WIDTH = 150


def sample_detector_views(
    cases: Sequence[AnnotatedImage], batch_size: int, rng: np.random.Generator
) -> list[AnnotatedImage]:
    """Augmented views of `cases`, which are at the detector's scale."""
    wide_cases = [case for case in cases if case.image.shape[2] > MAX_INTRAORAL_WIDTH]
    if wide_cases and rng.random() > CLOSE_UP_PROBABILITY:
        return [
            _sample_panoramic(wide_cases[index], rng)
            for index in rng.integers(len(wide_cases), size=batch_size)
        ]
    size = CLOSE_UP_SIZES[rng.integers(len(CLOSE_UP_SIZES))]
    indices = rng.integers(len(cases), size=2 * batch_size)
    return [_sample_close_up(cases[int(index)], size, rng) for index in indices]


def _sample_center(case: AnnotatedImage, rng: np.random.Generator) -> np.ndarray | None:
    is_random = rng.random() < RANDOM_CENTER_PROBABILITY
    return rng.uniform(0.15, 0.85, 2) * case.image.shape[:0:-1] if is_random else None


def _sample_panoramic(case: AnnotatedImage, rng: np.random.Generator) -> AnnotatedImage:
    # The coarse pass sees the whole image at a guessed scale.
    zoom = np.exp(rng.uniform(-0.6, 0.2)) if rng.random() < 0.25 else 1.0
    return sample_augmented_view(case, PANORAMIC_SIZE, rng, zoom=zoom, center=_sample_center(case, rng))


def _sample_close_up(case: AnnotatedImage, size: tuple[int, int], rng: np.random.Generator) -> AnnotatedImage:
    """Zero-padded on the right and at the bottom, as at inference."""
    right, bottom = rng.integers(32, size=2).tolist()
    center = _sample_center(case, rng)
    if center is None and case.polygons and case.image.shape[2] > MAX_INTRAORAL_WIDTH:
        center = case.polygons[rng.integers(len(case.polygons))].mean(0) + rng.normal(0, (20, 12))
    view_size = size[0] - right, size[1] - bottom
    view = sample_augmented_view(case, view_size, rng, zoom=1.05, center=center, strength=1.8)
    return replace(view, image=np.pad(view.image, [(0, 0), (0, bottom), (0, right)]))
