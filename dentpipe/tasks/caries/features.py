"""Per-pixel features of the training-free caries method."""

import cv2
import numpy as np
from scipy import ndimage

from dentpipe.teeth.fdi import Jaw, get_jaw
from dentpipe.teeth.result import XrayTooth

FEATURES = ("local_contrast", "intensity", "gradient", "texture", "position")
"""The first feature is high in lesions; it initializes the clusters and selects the caries cluster."""
CROWN_HEIGHT = 0.5
"""The fraction of a tooth's height that is treated as crown."""
_BIN_COUNT = 8


def compute_position_maps(labels: np.ndarray, teeth: list[XrayTooth]) -> tuple[np.ndarray, np.ndarray]:
    """Return two maps in [0, 1]: height from the occlusal edge to the apex, and depth from the contour."""
    height, depth = np.ones(labels.shape, np.float32), np.zeros(labels.shape, np.float32)
    windows = ndimage.find_objects(labels, 255)
    for tooth in teeth:
        if window := windows[tooth.label - 1]:
            tooth_mask = labels[window] == tooth.label
            distance = cv2.distanceTransform(np.pad(tooth_mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
            row_fraction = np.linspace(0, 1, len(tooth_mask))[:, None] * tooth_mask
            is_wider_below = np.average(row_fraction, weights=distance**2) > 0.5
            is_upper = get_jaw(tooth.fdi) is Jaw.UPPER if tooth.fdi else is_wider_below
            height[window][tooth_mask] = (1 - row_fraction if is_upper else row_fraction)[tooth_mask]
            depth[window][tooth_mask] = distance[tooth_mask] / distance.max()
    return height, depth


def compute_pixel_features(
    image: np.ndarray, labels: np.ndarray, height: np.ndarray, depth: np.ndarray, region: np.ndarray
) -> np.ndarray:
    """Return the `FEATURES` of the pixels in `region`, shape (features, pixels), in [0, 1]."""
    mean = cv2.blur(image, (9, 9))
    deviation = np.sqrt(np.maximum(cv2.blur(image**2, (9, 9)) - mean**2, 0))
    gradient = cv2.magnitude(cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1))
    bins = (
        np.rint(height[region] * 2 * _BIN_COUNT) * (_BIN_COUNT + 1) + np.rint(depth[region] * _BIN_COUNT)
    ).astype(int)
    contrast = _compute_local_contrast(image, labels, region, bins)
    return np.stack(
        [4 * contrast, image[region], gradient[region], 4 * deviation[region], height[region]]
    ).clip(0, 1)


def _compute_local_contrast(
    image: np.ndarray, labels: np.ndarray, region: np.ndarray, bins: np.ndarray
) -> np.ndarray:
    """Return how much darker each pixel is than both its tooth mean and its local background.

    The mean of each position bin is subtracted, which removes the pulp and the dark border.
    """
    downscaled_image = cv2.resize(
        image, (image.shape[1] // 4 + 1, image.shape[0] // 4 + 1), interpolation=cv2.INTER_AREA
    )
    closed_image = cv2.morphologyEx(
        downscaled_image, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (33, 33))
    )
    background = cv2.resize(closed_image, image.shape[::-1])[region]
    deltas = [
        reference_level - image[region]
        for reference_level in (background, _compute_group_mean(image[region], labels[region]))
    ]
    return np.minimum(*(delta - _compute_group_mean(delta, bins) for delta in deltas))


def _compute_group_mean(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)).astype(np.float32)[groups]
