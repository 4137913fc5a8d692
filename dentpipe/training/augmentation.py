"""Intensity augmentation that simulates differences between imaging devices."""

import cv2
import numpy as np


def augment_intensity(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Augment each channel of a (channels, rows, columns) image in [0, 1] independently."""
    return np.stack([_augment_channel(channel, rng) for channel in image])


def _augment_channel(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = image.shape[::-1]
    if rng.random() < 0.3:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.1), sigmaY=rng.uniform(0.3, 0.9))
    if rng.random() < 0.4:
        image = image + rng.uniform(0.3, 1.8) * (image - cv2.GaussianBlur(image, (0, 0), rng.uniform(0.7, 3)))
    if rng.random() < 0.35:
        kernel_size = int(rng.integers(9, 60))
        image = image - rng.uniform(0.2, 0.7) * (cv2.blur(image, (kernel_size, kernel_size)) - image.mean())
    if rng.random() < 0.5:
        bias_field = rng.normal(0, 0.05, tuple(rng.integers(2, 7, 2))).astype(np.float32)
        image = image + cv2.resize(bias_field, size, interpolation=cv2.INTER_CUBIC)
    low, high = np.percentile(image[::3, ::3], [rng.uniform(0, 2), 100 - 4 * rng.random() ** 2]).tolist()
    quantized_image = ((image - low) * (255 / max(high - low, 0.05))).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.15:
        quantized_image = cv2.equalizeHist(quantized_image) // 2 + quantized_image // 2
    image = cv2.LUT(quantized_image, _sample_tone_curve(rng)).astype(np.float32, copy=False)
    if rng.random() < 0.5:
        image += rng.standard_normal(image.shape, np.float32) * rng.uniform(0, 0.04)
    return image.clip(0, 1)


def _sample_tone_curve(rng: np.random.Generator) -> np.ndarray:
    knots = np.cumsum([0, *rng.lognormal(0, 0.35, 5)])
    curve = np.interp(np.linspace(0, 5, 256), range(6), knots / knots[-1]) ** rng.lognormal(0, 0.25)
    black_level, white_level = 0.25 * rng.random() ** 3, 1 - 0.3 * rng.random() ** 3
    return (black_level + curve * (white_level - black_level)).astype(np.float32)
