"""Training of the 2D segmenter on crops around jittered boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dentpipe.teeth.segmenter import CROP_SIZE, Segmenter, compute_crop_matrix, standardize_crops, warp_image
from dentpipe.training.annotations import AnnotatedImage, compute_bounding_box, rasterize_polygon
from dentpipe.training.augmentation import augment_intensity
from dentpipe.training.loop import Schedule, collate_batch, fit_network
from dentpipe.training.losses import compute_segmentation_loss
from dentpipe.training.sample_cache import SampleCache

TRUNCATION_PROBABILITY = 0.12
"""The probability of simulating an image border through the tooth."""


def train_segmenter(
    segmenter: Segmenter,
    cases: Sequence[AnnotatedImage],
    schedule: Schedule,
    checkpoint: Path,
    *,
    batch_size: int = 32,
) -> None:
    """Train `segmenter` in place, sampling uniformly over the teeth of all `cases`."""
    teeth = SampleCache.from_samples(cases).map(
        lambda case: [(case.image, polygon) for polygon in case.polygons]
    )

    def sample_batch(rng: np.random.Generator) -> Sequence[torch.Tensor]:
        samples = [teeth[int(i)] for i in rng.integers(len(teeth), size=batch_size)]
        return collate_batch(sample_tooth_crop(image, polygon, rng) for image, polygon in samples)

    fit_network(segmenter, sample_batch, compute_segmentation_loss, schedule, checkpoint, teeth)


def sample_tooth_crop(
    image: np.ndarray, polygon: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the network input and the (1, rows, columns) target for one tooth."""
    angle, shear = rng.normal(0, [0.1, 0.05])
    pose = np.array([[1, shear - angle, 0], [angle, 1, 0], [0, 0, 1]]) * [rng.choice([-1, 1]), 1, 1]
    polygon = polygon @ pose[:2, :2].T
    box = compute_bounding_box(polygon)
    visible_box = np.array([-np.inf, -np.inf, np.inf, np.inf])
    if rng.random() < TRUNCATION_PROBABILITY:
        side = rng.integers(4)
        visible_box[side] = box[side] + rng.uniform(0, 0.65) * (box[(side + 2) % 4] - box[side])
        polygon = polygon.clip(visible_box[:2], visible_box[2:])
        box = compute_bounding_box(polygon)
    jitter = (rng.standard_t(5, 4) * rng.uniform(0.02, 0.06)).clip(-0.2, 0.2)
    to_crop = compute_crop_matrix(box + jitter * np.tile(box[2:] - box[:2], 2))
    scale, shift = to_crop.diagonal()[:2], to_crop[:2, 2]

    crop = warp_image(image, to_crop @ pose, CROP_SIZE)
    x0, y0, x1, y1 = (
        (visible_box.reshape(2, 2) * scale + shift).clip(0, CROP_SIZE).round().astype(int).ravel()
    )
    augmented_crop = np.zeros_like(crop)
    augmented_crop[:, y0:y1, x0:x1] = _augment_within_range(crop, rng)[:, y0:y1, x0:x1]
    return standardize_crops(augmented_crop), rasterize_polygon(polygon * scale + shift, CROP_SIZE)[None]


def _augment_within_range(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.3:
        return crop
    low, high = crop.min((1, 2), keepdims=True), crop.max((1, 2), keepdims=True)
    return low + (high - low) * augment_intensity((crop - low) / (high - low + 1e-6), rng)
