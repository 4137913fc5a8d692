"""A 3D image with its affine to patient coordinates."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels of any numeric dtype and in any axis order.

    `affine` (4x4) maps an index into `voxels`, in the array's axis order, to LPS millimetres:
    x towards the patient's left, y posterior, z superior.
    """

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        """The voxel size along each array axis, in mm."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        """Convert array `indices` of shape (..., 3) to LPS millimetres."""
        return transform_points(self.affine, indices)

    def to_index(self, points: np.ndarray) -> np.ndarray:
        """Convert LPS `points` of shape (..., 3) to fractional array indices."""
        return transform_points(np.linalg.inv(self.affine), points)


def transform_points(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4x4 `affine` to `points` of shape (..., 3)."""
    # The result is contiguous per coordinate, which makes reductions over points much faster.
    transformed_points = affine[:3, :3] @ np.reshape(points, (-1, 3)).T
    return (transformed_points + affine[:3, 3:]).T.reshape(np.shape(points))
