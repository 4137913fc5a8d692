"""Batches for the caries network: augmented patches around lesions, auxiliary classes and random points."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from dentpipe.tasks.caries.training.examples import CariesExample
from dentpipe.teeth.result import View
from dentpipe.training.loop import collate_batch

LESION_PROBABILITY, AUXILIARY_PROBABILITY = 0.45, 0.2
"""Of centring a patch near a lesion, and near an instance of a uniformly drawn auxiliary class."""


def sample_patches(
    examples: Sequence[CariesExample], batch_size: int, patch_size: int, rng: np.random.Generator
) -> list[torch.Tensor]:
    """Return images; targets, loss weights and auxiliary bits at stride 2; `known_bits`; `is_panoramic`."""
    weights = np.array([example.sampling_weight for example in examples])
    lesion_counts = np.array([len(example.lesion_points) for example in examples])
    class_examples: dict[int, list[CariesExample]] = {}
    for example in examples:
        for index in example.auxiliary_points:
            class_examples.setdefault(index, []).append(example)

    def sample_example(weights: np.ndarray) -> CariesExample:
        return examples[int(rng.choice(len(weights), p=weights / weights.sum()))]

    def sample_center() -> tuple[CariesExample, np.ndarray]:
        random_value, jitter = rng.random(), rng.uniform(-0.35, 0.35, 2) * patch_size
        if random_value < LESION_PROBABILITY and lesion_counts.any():
            example = sample_example(weights * np.sqrt(lesion_counts))
            return example, rng.choice(example.lesion_points) + jitter
        if random_value > 1 - AUXILIARY_PROBABILITY and class_examples:
            index = int(rng.choice(list(class_examples)))
            example = class_examples[index][rng.integers(len(class_examples[index]))]
            return example, rng.choice(example.auxiliary_points[index]) + jitter
        example = sample_example(weights)
        return example, rng.uniform(0, example.image.shape[::-1])

    return collate_batch(_sample_patch(*sample_center(), patch_size, rng) for _ in range(batch_size))


def _sample_patch(
    example: CariesExample, center: np.ndarray, size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    angle = rng.normal(0, 0.2)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    scale = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.08, 2))
    linear_map = rotation * scale * np.where(rng.random(2) < (0.5, 0.3), -1, 1)
    extent = np.array(example.image.shape[::-1])
    margin = np.minimum(0.4 * size * scale, extent / 2)
    # A 5x5 grid of source coordinates with elastic noise, interpolated to every pixel.
    offsets = (np.indices((5, 5)).T - 2) * size / 4 + rng.normal(0, 2, (5, 5, 2))
    grid = torch.from_numpy(offsets @ linear_map.T + center.clip(margin, extent - margin)).float()
    grid = torch.nn.functional.interpolate(
        grid.movedim(-1, 0)[None], size, mode="bilinear", align_corners=True
    )
    x, y = grid[0].numpy()
    image = cv2.remap(example.image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    x, y = (cv2.resize(coordinates, (size // 2, size // 2)) for coordinates in (x, y))
    target, weights, bits = (
        cv2.remap(layer, x, y, interpolation, borderMode=cv2.BORDER_REFLECT)[None]
        for layer, interpolation in (
            (example.target, cv2.INTER_LINEAR),
            (example.loss_weights, cv2.INTER_NEAREST),
            (example.auxiliary_bits, cv2.INTER_NEAREST),
        )
    )
    known_bits, is_panoramic = np.int16(example.known_bits), example.view is View.PANORAMIC
    image = _augment_patch(image, example.image, rng)[None]
    return [image, target, weights, bits, np.full((1, 1, 1), known_bits), np.full((1, 1, 1), is_panoramic)]


def _augment_patch(patch: np.ndarray, source: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standardize `patch` as its `source`, with another tone curve, resolution, sharpness and noise."""
    knots = np.cumsum([0, *rng.lognormal(0, 0.3, 5)])
    curve = np.interp(np.linspace(0, 5, 256), range(6), knots / knots[-1]) ** rng.lognormal(0, 0.3)
    mapped_values = curve[(source[::12, ::12] * 255).astype(np.uint8)]
    curve = ((curve - mapped_values.mean()) / (mapped_values.std() + 1e-3)).astype(np.float32)
    patch = cv2.LUT(cv2.convertScaleAbs(patch, alpha=255), curve)
    if rng.random() < 0.4:
        width = int(rng.integers(3, 30)) * 2 + 1
        patch += rng.uniform(-0.3, 1.2) * (patch - cv2.blur(patch, (width, width)))
    if rng.random() < 0.6:
        patch += rng.uniform(-1, 1.2) * (patch - cv2.GaussianBlur(patch, (0, 0), rng.uniform(0.6, 1.6)))
    if rng.random() < 0.4:
        noise = rng.standard_normal([round(len(patch) / rng.uniform(1, 2))] * 2, np.float32)
        patch += rng.uniform(0, 0.1) * cv2.resize(noise, patch.shape)
    return patch * float(rng.lognormal(0, 0.2)) + float(rng.normal(0, 0.3))
