"""Axis codes such as LPS: the patient directions in which the column, row and slice indices increase."""

from itertools import permutations

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.volume import Volume

HEADER_ORIENTATION = "HEADER"
"""The override that confirms the orientation in the file's header."""
GEOMETRY_REMEDIATION = "Export it again with its geometry."

_DIRECTION_BY_LETTER = {"L": (0, 1), "R": (0, -1), "P": (1, 1), "A": (1, -1), "S": (2, 1), "I": (2, -1)}
_LETTER_BY_DIRECTION = {direction: letter for letter, direction in _DIRECTION_BY_LETTER.items()}


def is_axis_code(code: str) -> bool:
    return sorted(_DIRECTION_BY_LETTER.get(letter, (-1,))[0] for letter in code) == [0, 1, 2]


def get_axis_code(affine: np.ndarray) -> str:
    """Return the axis code nearest to the `affine` of a (slice, row, column) array."""
    axes = affine[:3, 2::-1] / np.linalg.norm(affine[:3, 2::-1], axis=0)
    nearest_axes = max(permutations(range(3)), key=lambda order: np.abs(axes[order, range(3)]).sum())
    directions = ((axis, 1 if axes[axis, index] > 0 else -1) for index, axis in enumerate(nearest_axes))
    return "".join(_LETTER_BY_DIRECTION[direction] for direction in directions)


def reorder_axes(volume: Volume, code: str) -> Volume:
    """Return a view of `volume` whose array axes follow `code`. Patient coordinates are unchanged."""
    new_to_old = (_get_basis(get_axis_code(volume.affine)).T @ _get_basis(code))[::-1, ::-1]
    is_flipped = new_to_old.sum(axis=1) < 0
    index_affine = np.eye(4)
    index_affine[:3, :3] = new_to_old
    index_affine[:3, 3] = is_flipped * (np.array(volume.voxels.shape) - 1)
    voxels = np.flip(volume.voxels, tuple(np.flatnonzero(is_flipped)))
    return Volume(voxels.transpose(np.abs(new_to_old).argmax(axis=0)), volume.affine @ index_affine)


def resolve_orientation(affine: np.ndarray, override: str | None, header_error: str | None) -> np.ndarray:
    """Return `affine` reoriented to the axis code `override`. Without one, raise any `header_error`."""
    if override is None or override == HEADER_ORIENTATION:
        if header_error:
            raise UnusableScanError(
                f"{header_error} Left and right could be swapped.",
                "Set the manifest's orientation column, for example to LPS.",
            )
        return affine
    if not is_axis_code(override):
        raise UnusableScanError(
            "Expected a 3-letter orientation for a volume; the manifest has an X-ray's orientation.",
            "Use an axis code, for example LPS.",
        )
    reorientation = np.eye(4)
    reorientation[:3, :3] = _get_basis(override) @ _get_basis(get_axis_code(affine)).T
    return reorientation @ affine


def build_affine(
    column_step: np.ndarray, row_step: np.ndarray, slice_step: np.ndarray, origin: np.ndarray
) -> np.ndarray:
    """Return the affine of a (slice, row, column) array from its LPS step vectors and origin, in mm."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([slice_step, row_step, column_step, origin])
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-15:
        raise UnusableScanError("The voxel size is missing or zero.", GEOMETRY_REMEDIATION)
    return affine


def _get_basis(code: str) -> np.ndarray:
    """Return the three LPS unit vectors of `code`, as columns."""
    directions = (_DIRECTION_BY_LETTER[letter] for letter in code)
    return np.column_stack([np.eye(3)[axis] * sign for axis, sign in directions])
