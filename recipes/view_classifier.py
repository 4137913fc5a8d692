"""Training the view classifier."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from dentpipe.tasks.xray_teeth.view_classifier import (
    THUMBNAIL_SIZE,
    ImageClass,
    ViewClassifier,
    create_thumbnail,
)
from dentpipe.teeth.result import View
from dentpipe.training.augmentation import augment_intensity
from dentpipe.training.loop import Schedule, fit_network
from recipes.negative_samples import sample_crop, sample_negative_image

BATCH_SIZE = 64
CLASS_PROBABILITIES = (0.36, 0.17, 0.14, 0.06, 0.04, 0.23)
"""Of each `ImageClass`."""


def train_classifier(
    classifier: ViewClassifier,
    images: Mapping[View, Sequence[np.ndarray]],
    negatives: Sequence[np.ndarray],
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    """Train `classifier` in place on greyscale images in [0, 1], about 250 pixels wide."""

    def sample_image(image_class: ImageClass, rng: np.random.Generator) -> np.ndarray:
        panoramic_image, partial_image, intraoral_image = (
            images[view][rng.integers(len(images[view]))] for view in View
        )
        match image_class:
            case ImageClass.OTHER:
                return sample_negative_image(negatives, rng)
            case ImageClass.CLOSE_UP:
                close_up = sample_crop(partial_image, rng, min_fraction=0.8)
                return np.rot90(
                    close_up if rng.random() < 0.5 else _crop_quadrant(panoramic_image, rng), rng.integers(4)
                )
            case ImageClass.INTRAORAL:
                cropped_image = sample_crop(intraoral_image, rng, min_fraction=0.8)
                return np.rot90(
                    cropped_image if rng.random() < 0.7 else _simulate_intraoral(intraoral_image, rng),
                    rng.integers(4),
                )
        panoramic_image = sample_crop(panoramic_image, rng, min_fraction=0.68)
        if image_class is ImageClass.ROTATED_PANORAMIC:
            return np.rot90(panoramic_image, rng.integers(1, 4))
        return 1 - panoramic_image if image_class is ImageClass.NEGATIVE_PANORAMIC else panoramic_image

    def sample_batch(rng: np.random.Generator) -> Sequence[torch.Tensor]:
        classes = rng.choice(len(ImageClass), BATCH_SIZE, p=CLASS_PROBABILITIES)
        thumbnails = [_augment_thumbnail(sample_image(ImageClass(value), rng), rng) for value in classes]
        return torch.from_numpy(np.stack(thumbnails)), torch.from_numpy(classes)

    def compute_loss(logits: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits.float(), classes, label_smoothing=0.02)

    fit_network(classifier, sample_batch, compute_loss, schedule, checkpoint)


def _crop_quadrant(panoramic: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    half_size = rng.uniform([0.12, 0.08], [0.3, 0.22])
    center = rng.uniform([0.4, 0.25], [0.68, 0.75])
    (top, left), (bottom, right) = (
        np.array([center - half_size, center + half_size]) * panoramic.shape
    ).astype(int)
    return panoramic[top:bottom, left:right]


def _simulate_intraoral(close_up: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few teeth, with a sensor's cut corners or the blank edge of a misaimed beam."""
    close_up = sample_crop(close_up, rng, min_fraction=0.6)
    width = min(int(len(close_up) * rng.uniform(0.6, 1.5)), close_up.shape[1])
    left = rng.integers(close_up.shape[1] - width + 1)
    cropped_image: np.ndarray = cv2.resize(
        close_up[:, left : left + width], (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA
    )
    x = np.linspace(-1, 1, THUMBNAIL_SIZE)
    y = x[:, None]
    if rng.random() < 0.35:
        cropped_image *= rng.uniform(0.5, 1)
        cropped_image[np.hypot(x - rng.normal(0, 0.6), y - rng.normal(0, 0.6)) > rng.uniform(1.2, 1.9)] = 1
    if rng.random() < 0.5:
        cropped_image[np.abs(x) + np.abs(y - rng.uniform(-0.15, 0.15)) > rng.uniform(1.7, 1.9)] = (
            rng.integers(2)
        )
    return cropped_image


def _augment_thumbnail(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image = cv2.resize(image, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.7:
        image = augment_intensity(image[None], rng)[0]
    if rng.random() < 0.25:
        margins = rng.integers(0, 24, (2, 1)) * rng.random((2, 1)) + rng.integers(0, 4, (2, 2))
        image = np.pad(image, margins.astype(int), constant_values=rng.choice([0, 0, 1]))
    return create_thumbnail(image[:, ::-1] if rng.random() < 0.5 else image)
