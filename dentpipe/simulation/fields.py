"""The simulation grid, noise fields and signed distance fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dentpipe.imaging.resample import build_grid_affine, resize_volume

SPACING = 0.4
SHAPE = (256, 240, 216)
AFFINE = build_grid_affine([-51, -17, -46], SPACING)

COARSE_SHAPE = tuple(size // 2 for size in SHAPE)
COARSE_AFFINE = AFFINE @ build_grid_affine([0.5] * 3, 2)
"""Smooth fields are computed on this grid, which has an eighth of the voxels."""


def compute_coordinates(affine: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    """Return the broadcastable x, y and z coordinates of an axis-aligned grid."""
    indices = np.indices(shape, np.float32, sparse=True)
    return [index * float(affine[axis, axis]) + float(affine[axis, 3]) for axis, index in enumerate(indices)]


def sample_noise(rng: np.random.Generator, shape: Sequence[int], feature_size: float) -> np.ndarray:
    """Return smooth noise of approximately unit variance, with features of `feature_size` voxels."""
    coarse_shape = [int(size / feature_size) + 2 for size in shape]
    return resize_volume(rng.standard_normal(coarse_shape, np.float32) * 1.8, shape)


def to_occupancy(distance: np.ndarray, edge_width: float = SPACING) -> np.ndarray:
    """Return the fraction of each voxel in which `distance` is negative."""
    return np.clip(0.5 - distance / edge_width, 0, 1)


def blend_into(target: np.ndarray, alpha: np.ndarray, value: np.ndarray | float) -> None:
    target += alpha * (value - target)


def compute_ellipsoid_sdf(
    xyz: Sequence[np.ndarray], center: Sequence[float], radii: Sequence[float]
) -> np.ndarray:
    """Return the approximate signed distance to an ellipsoid, negative inside."""
    squared_sum: Any = sum(
        ((axis - float(origin)) / float(radius)) ** 2
        for axis, origin, radius in zip(xyz, center, radii, strict=True)
    )
    return (np.sqrt(squared_sum) - 1) * float(min(radii))


def intersect_fields(a: np.ndarray, b: np.ndarray, rounding: float) -> np.ndarray:
    """Return the smooth intersection of two signed distance fields."""
    return np.maximum(a, b) + np.maximum(rounding - np.abs(a - b), 0) ** 2 / (4 * rounding)
