"""Build a voxel array slice by slice, in the smallest dtype that represents its values exactly."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from dentpipe.imaging.threads import map_in_threads

type SliceReader = Callable[[], np.ndarray]

_MIN_ROUNDED_SLOPE = 0.05  # Larger slopes produce Hounsfield-like values, which can be rounded to integers.


def rescale_values(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if slope == 1 and intercept == 0:
        return stored
    is_integer_offset = slope == 1 and intercept % 1 == 0 and stored.dtype.kind in "iu"
    if is_integer_offset and abs(intercept) + max(int(stored.max()), -int(stored.min())) < 2**15:
        return np.add(stored, int(intercept), dtype=np.int16, casting="unsafe")
    values = stored.astype(np.float32)
    values *= slope
    values += intercept
    if stored.dtype.kind in "iu" and abs(slope) >= _MIN_ROUNDED_SLOPE:
        return np.rint(values, out=values).astype(np.int32)
    return values


def cast_losslessly(values: np.ndarray, dtype: type) -> np.ndarray:
    """Cast `values` to a 16-bit `dtype`. Raise OverflowError if any value would change."""
    with np.errstate(invalid="ignore"):
        cast_values: np.ndarray = values.astype(dtype, copy=False)
    if not np.can_cast(values.dtype, dtype) and not np.array_equal(cast_values, values):
        raise OverflowError
    return cast_values


def stack_slices(readers: Sequence[SliceReader], shape: tuple[int, int]) -> np.ndarray:
    """Call `readers` in threads and stack the slices as int16 if lossless, else uint16, else float32."""

    def stack_as(convert: Callable[[np.ndarray], np.ndarray], dtype: type) -> np.ndarray:
        voxels: np.ndarray = np.empty((len(readers), *shape), dtype)

        def write_slice(index: int) -> None:
            voxels[index] = convert(readers[index]())

        map_in_threads(write_slice, range(len(readers)))
        return voxels

    for dtype in (np.int16, np.uint16):
        with suppress(OverflowError):
            return stack_as(partial(cast_losslessly, dtype=dtype), dtype)
    return stack_as(partial(np.nan_to_num, posinf=0, neginf=0), np.float32)


def compact_voxels(stored: np.ndarray, slope: float = 1, intercept: float = 0) -> np.ndarray:
    """Return `stored * slope + intercept` in the dtype that `stack_slices` selects."""
    if stored.dtype in (np.uint8, np.int16) and slope == 1 and intercept == 0:
        return stored
    slice_readers = [partial(rescale_values, plane, slope, intercept) for plane in stored]
    return stack_slices(slice_readers, stored.shape[1:])
