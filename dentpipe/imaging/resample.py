"""Resample a volume on other grids without converting the entire volume to float."""

from collections.abc import Sequence

import cv2
import numpy as np

from dentpipe.imaging.threads import map_in_threads
from dentpipe.imaging.trilinear import BLOCK_VOXELS, sample_trilinear
from dentpipe.imaging.volume import Volume, transform_points

VoxelSlices = tuple[slice, ...]


def build_grid_affine(origin: Sequence[float] | np.ndarray, steps: float | np.ndarray) -> np.ndarray:
    """Return a grid's affine. `steps` is the x, y, z spacing, or a 3x3 matrix with a column per axis."""
    affine = np.eye(4)
    affine[:3, :3] = steps if np.ndim(steps) == 2 else np.eye(3) * steps
    affine[:3, 3] = origin
    return affine


def build_centered_affine(center: np.ndarray, steps: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the affine of a grid of `shape` centered on `center`."""
    return build_grid_affine(center - steps @ (np.array(shape) - 1) / 2, steps)


def get_grid_corners(affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the (8, 3) positions of a grid's corner voxels."""
    return transform_points(affine, np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(shape) - 1))


def get_grid_lines(affine: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return `starts` and `offsets` such that voxel (i, j, k) is at `starts[i, j] + offsets[k]`."""
    starts = transform_points(affine, np.moveaxis(np.indices((*shape[:2], 1))[..., 0], 0, -1))
    return starts, np.outer(np.arange(shape[2]), affine[:3, 2])


def get_bounding_slices(volume: Volume, points: np.ndarray, margin: int = 1) -> VoxelSlices:
    """Return the slices of `volume` that cover `points` (n, 3); they are empty if all points are outside."""
    indices = volume.to_index(points)
    low = np.clip(np.floor(indices.min(0)) - margin, 0, volume.voxels.shape).astype(int)
    high = np.clip(np.ceil(indices.max(0)) + margin + 1, 0, volume.voxels.shape).astype(int)
    return tuple(map(slice, low, high, strict=True))


def crop_volume(volume: Volume, box: VoxelSlices) -> Volume:
    """Return a view of `volume.voxels[box]` with unchanged patient coordinates."""
    return Volume(volume.voxels[box], volume.affine @ build_grid_affine([axis.start for axis in box], 1))


def downsample_volume(volume: Volume, spacing: float) -> Volume:
    """Return float32 block means, with the largest integer factors that keep voxels within `spacing` mm.

    If all factors are 1, return `volume` itself.
    """
    factors = np.clip((spacing / volume.spacing + 0.01).astype(int), 1, volume.voxels.shape)
    if (factors == 1).all():
        return volume
    shape = volume.voxels.shape // factors
    source_voxels = volume.voxels[tuple(map(slice, shape * factors))]
    voxels = np.empty(shape, np.float32)
    plane_count = max(BLOCK_VOXELS // source_voxels[0].size, 1)

    def average_slab(start: int) -> None:
        slab = source_voxels[start * factors[0] : (start + plane_count) * factors[0]]
        target = voxels[start : start + plane_count]
        slab_sum = slab[:: factors[0]].astype(np.float32, order="C")
        for offset in range(1, factors[0]):
            slab_sum += slab[offset :: factors[0]]
        size = shape[2], len(target) * shape[1]
        resized_slab = cv2.resize(slab_sum.reshape(-1, slab_sum.shape[2]), size, interpolation=cv2.INTER_AREA)
        target[:] = resized_slab.reshape(target.shape) / int(factors[0])

    map_in_threads(average_slab, range(0, shape[0], plane_count))
    return Volume(voxels, volume.affine @ build_grid_affine((factors - 1) / 2, factors))


def resample_volume(volume: Volume, affine: np.ndarray, shape: Sequence[int], *, fill: float = 0) -> Volume:
    """Interpolate `volume` trilinearly on the grid (`affine`, `shape`), as float32, with `fill` outside."""
    spacing = float(np.linalg.norm(affine[:3, :3], axis=0).min())
    margin = 2 * max(int(spacing / volume.spacing.min() + 0.01), 1)  # Two downsampling blocks.
    cropped_volume = crop_volume(volume, get_bounding_slices(volume, get_grid_corners(affine, shape), margin))
    if not cropped_volume.voxels.size:
        return Volume(np.full(shape, fill, np.float32), affine)
    voxels = sample_lines(
        downsample_volume(cropped_volume, spacing), *get_grid_lines(affine, shape), fill=fill
    )
    return Volume(voxels, affine)


def sample_lines(volume: Volume, starts: np.ndarray, offsets: np.ndarray, *, fill: float = 0) -> np.ndarray:
    """Return trilinear values at every `starts[i, j] + offsets[k]` (mm), as float32 of shape (i, j, k)."""
    start_indices = np.moveaxis(volume.to_index(starts), -1, 0)
    index_offsets = np.linalg.solve(volume.affine[:3, :3], offsets.T)
    return sample_trilinear(volume.voxels, start_indices, index_offsets, fill)


def blur_volume(voxels: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur to float32 `voxels`, with `sigma` in voxels. Faster than SciPy's filter."""
    size = 2 * int(2.5 * sigma + 0.99) + 1
    blurred_voxels = cv2.GaussianBlur(voxels.reshape(len(voxels), -1), (1, size), sigma).reshape(voxels.shape)
    for plane in blurred_voxels:
        cv2.GaussianBlur(plane, (size, size), sigma, dst=plane)
    return blurred_voxels


def resize_volume(voxels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize float32 `voxels` to `shape` trilinearly, with the outer faces aligned."""
    planes = np.stack([cv2.resize(plane, (shape[2], shape[1])) for plane in voxels])
    return cv2.resize(planes.reshape(len(planes), -1), (shape[1] * shape[2], shape[0])).reshape(shape)
