"""The focal trough of one jaw: a curved slab around the arch, and its mapping to panorama pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from dentpipe.imaging.volume import transform_points
from dentpipe.teeth.arch import Arch, fit_arch
from dentpipe.teeth.fdi import Jaw

PIXEL_MM = 0.5
PANORAMA_SIZE = (320, 96)
"""Width and height of the input of the 2D networks; the height covers 48 mm."""
RAY_DEPTHS_MM = np.arange(-13, 13.1, 0.8)
"""Sample positions of each ray, as buccal offsets from the arch."""


@dataclass(frozen=True, eq=False)
class Trough:
    """Pixel coordinates are continuous, with the patient's right on the left and the midline centered."""

    jaw: Jaw
    frame: np.ndarray
    """The rigid 4x4 affine from the coordinates of `arch` and `level` to LPS."""
    arch: Arch
    level: float
    """The z coordinate of the middle row of the panorama."""

    def to_arch_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Convert LPS `points` of shape (..., 3) to (s, t, z)."""
        aligned_points = transform_points(np.linalg.inv(self.frame), points)
        return np.stack([*self.arch.to_arch_coordinates(aligned_points[..., :2]), aligned_points[..., 2]], -1)

    def compute_mean_depth(self, points: np.ndarray) -> float:
        """Return the mean buccal offset from the arch of LPS `points` (n, 3)."""
        return float(self.to_arch_coordinates(points)[:, 1].mean())

    def to_patient(self, s: np.ndarray | float, t: np.ndarray | float, z: float) -> np.ndarray:
        xy = self.arch.to_xy(s, t)
        return transform_points(self.frame, np.insert(xy, 2, z, axis=-1))

    def to_pixels(self, s: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return PANORAMA_SIZE[0] / 2 + s / PIXEL_MM, PANORAMA_SIZE[1] / 2 - (z - self.level) / PIXEL_MM

    def from_pixels(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (x - PANORAMA_SIZE[0] / 2) * PIXEL_MM, self.level - (y - PANORAMA_SIZE[1] / 2) * PIXEL_MM

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return the boolean panorama mask of an object given by its LPS voxel coordinates (n, 3)."""
        s, _, z = self.to_arch_coordinates(points).T
        x, y = self.to_pixels(s, z)
        mask = (
            np.histogram2d(y, x, PANORAMA_SIZE[::-1], [(0, PANORAMA_SIZE[1]), (0, PANORAMA_SIZE[0])])[0] > 0
        )
        return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3))) > 0


def fit_troughs(
    frame: np.ndarray, points: dict[Jaw, np.ndarray], left_probabilities: dict[Jaw, np.ndarray]
) -> dict[Jaw, Trough]:
    """Fit each jaw's trough to its LPS tooth voxels and their probabilities of lying on the left.

    An arch fitted to both jaws is the prior, which constrains a jaw with few or no teeth.
    """
    aligned_points = {jaw: transform_points(np.linalg.inv(frame), points[jaw]) for jaw in Jaw}
    all_points = np.concatenate([aligned_points[jaw] for jaw in Jaw])
    prior = (
        fit_arch(all_points[:, :2], np.concatenate([left_probabilities[jaw] for jaw in Jaw]))
        if len(all_points)
        else Arch(y=-25)
    )
    troughs = {}
    for jaw, jaw_points in aligned_points.items():
        if len(jaw_points):
            level = float(np.percentile(jaw_points[:, 2], [1, 99]).mean())
            troughs[jaw] = Trough(
                jaw, frame, fit_arch(jaw_points[:, :2], left_probabilities[jaw], prior), level
            )
        else:
            troughs[jaw] = Trough(jaw, frame, prior, 15 if jaw is Jaw.UPPER else -15)
    return troughs
