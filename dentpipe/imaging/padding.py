"""Replace bright padding with air. Some scanners fill the voxels outside their field of view with 65535."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dentpipe.imaging.threads import map_in_threads
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.voxels import SliceReader, stack_slices

type _ValueRange = tuple[float, float]

_SAMPLED_SLICE_COUNT = 5
_CORNERS = ([0, 0, -1, -1], [0, -1, 0, -1])
_COMPRESSION_TOLERANCE = 0.1
"""The maximum error of lossy compression, as a fraction of the padding value minus air."""
_MAX_METAL_FRACTION = 0.001  # The fraction of voxels that may be brighter than the padding.


def replace_volume_padding(volume: Volume) -> Volume:
    slice_readers = [plane.view for plane in volume.voxels]
    filled_readers = replace_slice_padding(slice_readers)
    if filled_readers is slice_readers:
        return volume
    return Volume(stack_slices(filled_readers, volume.voxels.shape[1:]), volume.affine)


def replace_slice_padding(readers: Sequence[SliceReader]) -> Sequence[SliceReader]:
    """Return readers that set bright padding to the scan's minimum, or `readers` itself if there is none."""
    indices = np.unique(np.linspace(0, len(readers) - 1, _SAMPLED_SLICE_COUNT, dtype=int))
    value_range = _detect_padding_range(np.array([readers[index]() for index in indices]))
    if value_range is None:
        return readers
    air_value = min(map_in_threads(lambda read_slice: read_slice().min(), readers))
    return [partial(_read_filled_slice, reader, value_range, air_value) for reader in readers]


def _detect_padding_range(planes: np.ndarray) -> _ValueRange | None:
    """Return the range around a value that 3 or more corners share, if it is the brightest and not tissue."""
    values, counts = np.unique(planes[:, *_CORNERS], return_counts=True)
    air_value = float(planes.min())
    padding_value = float(max(values[counts > 2], default=air_value))
    tolerance = _COMPRESSION_TOLERANCE * (padding_value - air_value)
    low, high = value_range = padding_value - tolerance, padding_value + tolerance
    if padding_value == air_value or np.mean(planes > high) >= _MAX_METAL_FRACTION:
        return None
    from scipy.ndimage import binary_dilation

    rows, columns = (size // 3 for size in planes.shape[1:])
    center = planes[len(planes) // 2, rows : 2 * rows + 1, columns : 2 * columns + 1]
    # Saturated bone and the air of an inverted scan have a gradient at their edge; padding has a step edge.
    masks = np.array([_compute_padding_mask(plane, value_range) for plane in planes])
    boundary_values = planes[binary_dilation(masks, axes=(1, 2)) & ~masks]
    has_step_edge = not boundary_values.size or np.median(boundary_values) < (padding_value + air_value) / 2
    return value_range if has_step_edge and np.median(center) < low else None


def _read_filled_slice(read_slice: SliceReader, value_range: _ValueRange, air: np.number) -> np.ndarray:
    plane = read_slice()
    return np.where(_compute_padding_mask(plane, value_range), air, plane)


def _compute_padding_mask(plane: np.ndarray, value_range: _ValueRange) -> np.ndarray:
    """Select only components connected to a corner, since metal can saturate at the padding value."""
    import cv2

    in_range = ((plane >= value_range[0]) & (plane <= value_range[1])).astype(np.uint8, order="C")
    for row, column in zip(*_CORNERS, strict=True):
        if in_range[row, column] == 1:
            cv2.floodFill(in_range, None, (column % plane.shape[1], row % plane.shape[0]), (2,))
    return in_range == 2
