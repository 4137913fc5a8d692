"""Trilinear interpolation through OpenCV's bilinear remap, which is faster than torch's or SciPy's."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from dentpipe.imaging.threads import map_in_threads

BLOCK_VOXELS = 2**18  # The samples per block, chosen to fit the CPU cache.
_MAX_ROWS = 16_000
"""OpenCV remaps images of under 32,767 rows, and float32 coordinates lose precision below that limit."""


def sample_trilinear(voxels: np.ndarray, starts: np.ndarray, offsets: np.ndarray, fill: float) -> np.ndarray:
    """Return float32 (i, j, k): the values at indices `starts[:, i, j] + offsets[:, k]`, `fill` outside."""
    output = np.empty((*starts.shape[1:], offsets.shape[1]), np.float32)
    blocks = _SampleBlock(voxels, starts, offsets, output).split()
    map_in_threads(lambda block: block.interpolate(fill), blocks)
    return output


@dataclass
class _SampleBlock:
    """A block of sample positions, and the bounding box of the voxels that they read."""

    voxels: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray
    output: np.ndarray

    def __post_init__(self) -> None:
        shape = self.voxels.shape
        self.low = np.clip(np.floor(self.starts.min((1, 2)) + self.offsets.min(1)), 0, shape).astype(int)
        self.high = np.clip(np.floor(self.starts.max((1, 2)) + self.offsets.max(1)) + 2, 0, shape).astype(int)
        self.padded_shape = self.high - self.low + 3

    def split(self) -> Iterator[_SampleBlock]:
        """Bisect recursively until each block is within BLOCK_VOXELS and _MAX_ROWS."""
        shape = self.output.shape
        row_count = max(self.padded_shape[:2].prod(), shape[0] * shape[1], shape[2])
        if self.output.size <= BLOCK_VOXELS and row_count <= _MAX_ROWS:
            yield self
            return
        longest_axis = int(np.argmax(shape))
        for half_slice in (slice(shape[longest_axis] // 2), slice(shape[longest_axis] // 2, None)):
            i, j, k = (half_slice if axis == longest_axis else slice(None) for axis in range(3))
            block = _SampleBlock(self.voxels, self.starts[:, i, j], self.offsets[:, k], self.output[i, j, k])
            yield from block.split()

    def interpolate(self, fill: float) -> None:
        """Fill `output`. The planes are stacked vertically into one image, so one remap reads them all."""
        padded_voxels = np.full(self.padded_shape, fill, np.float32)
        padded_voxels[1:-2, 1:-2, 1:-2] = self.voxels[tuple(map(slice, self.low, self.high, strict=True))]
        stacked_planes, height = padded_voxels.reshape(-1, padded_voxels.shape[2]), padded_voxels.shape[1]
        starts = (self.starts.reshape(3, -1, 1) - self.low[:, None, None] + 1).astype(np.float32)
        depth, row, column = (
            (start + offset).clip(0, size - 2)
            for start, offset, size in zip(
                starts, self.offsets.astype(np.float32), padded_voxels.shape, strict=True
            )
        )
        plane = np.floor(depth)
        depth -= plane
        row += plane * height
        near_values, far_values = (
            cv2.remap(image, column, row, cv2.INTER_LINEAR)
            for image in (stacked_planes, stacked_planes[height:])
        )
        self.output[:] = (near_values + (far_values - near_values) * depth).reshape(self.output.shape)
