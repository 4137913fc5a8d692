"""Overlap and surface distance metrics of 2D and 3D masks."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree


def compute_overlap_metrics(predicted: np.ndarray, ground_truth: np.ndarray) -> dict[str, float]:
    """Return precision, recall and Dice of boolean masks. All are 0 if either mask is empty."""
    intersection, predicted_count, true_count = (
        int(np.count_nonzero(mask)) for mask in (predicted & ground_truth, predicted, ground_truth)
    )
    return {
        "precision": intersection / max(predicted_count, 1),
        "recall": intersection / max(true_count, 1),
        "dice": 2 * intersection / max(predicted_count + true_count, 1),
    }


def compute_surface_distances(
    predicted: np.ndarray, ground_truth: np.ndarray, spacing: Sequence[float]
) -> dict[str, float]:
    """Return the Hausdorff distance, its 95th percentile and the average symmetric surface distance.

    Distances are between surface voxel centers, in the unit of `spacing`, with both directions pooled.
    Returns {} if either mask is empty.
    """
    if not predicted.any() or not ground_truth.any():
        return {}
    predicted_surface, true_surface = _extract_surface(predicted), _extract_surface(ground_truth)
    distances = np.concatenate(
        [
            _compute_distances(predicted_surface, true_surface, spacing),
            _compute_distances(true_surface, predicted_surface, spacing),
        ]
    )
    return {
        "hausdorff": float(distances.max()),
        "hd95": float(np.percentile(distances, 95)),
        "assd": float(distances.mean()),
    }


def _extract_surface(mask: np.ndarray) -> np.ndarray:
    return mask & ~ndimage.binary_erosion(mask)


def _compute_distances(source: np.ndarray, target: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    tree = KDTree(np.argwhere(target) * spacing, balanced_tree=False, compact_nodes=False)
    distances = tree.query(np.argwhere(source & ~target) * spacing)[0]
    return np.pad(distances, (0, int(np.count_nonzero(source & target))))
