"""Assemble the files of one DICOM series into a volume in patient coordinates."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.dicom.header import INVALID_DICOM, DicomHeader, FrameGeometry
from dentpipe.imaging.dicom.pixels import detect_bit_shift, read_frame
from dentpipe.imaging.formats import MAX_VOXELS, RECOPY_REMEDIATION, check_size
from dentpipe.imaging.orientation import GEOMETRY_REMEDIATION, build_affine, resolve_orientation
from dentpipe.imaging.padding import replace_slice_padding
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.voxels import rescale_values, stack_slices

GEOMETRY_TOLERANCE = 2e-3
"""The maximum difference between slices in direction cosines and pixel spacing."""
POSITION_TOLERANCE = 0.35
"""The maximum distance of a slice from its position in an evenly spaced stack, in slice steps."""
_MIN_GAP_RATIO, _MAX_GAP_RATIO = 0.3, 1.55
_MAX_MEAN_FRACTION = 0.4
"""Of the intensity range. Air is common and enamel is rare, so only an inverted scan has a higher mean."""
_AXIAL_COSINES = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
_COPY_SERIES = "Copy the complete series."


class DicomSlice(NamedTuple):
    header: DicomHeader
    frame_index: int

    @property
    def frame(self) -> FrameGeometry:
        return self.header.frames[self.frame_index]


def read_series(headers: Sequence[DicomHeader], orientation: str | None = None) -> Volume:
    slices, affine = sort_slices(headers, orientation)
    bit_shift = detect_bit_shift(*slices[len(slices) // 2])  # The first and last slices can be blank.
    invert = _is_inverted(slices, bit_shift)
    readers = replace_slice_padding([partial(_read_slice, slice_, bit_shift, invert) for slice_ in slices])
    rows, columns = headers[0].shape
    return Volume(stack_slices(readers, (rows, columns)), affine)


def sort_slices(headers: Sequence[DicomHeader], override: str | None) -> tuple[list[DicomSlice], np.ndarray]:
    """Return the slices in volume order and the volume's affine, without reading pixel data."""
    headers = sorted(headers, key=lambda header: header.instance_number)
    slices = [DicomSlice(header, index) for header in headers for index in range(len(header.frames))]
    _check_uniform_geometry(slices)
    first_frame, is_single_file = slices[0].frame, len(headers) == 1
    check_size(len(slices) * headers[0].shape[0] * headers[0].shape[1], MAX_VOXELS, "voxels")
    spacing = first_frame.spacing or (
        [first_frame.slice_step] * 2 if is_single_file and first_frame.slice_step else []
    )
    if len(spacing) != 2:
        raise UnusableScanError("The series has no PixelSpacing.", GEOMETRY_REMEDIATION)

    is_oriented = len(first_frame.cosines) == 6
    row_axis, column_axis, normal = _orthonormalize_cosines(
        first_frame.cosines if is_oriented else _AXIAL_COSINES
    )
    positions = np.array([slice_.frame.position for slice_ in slices if len(slice_.frame.position) == 3])
    if len(positions) == len(slices) and np.ptp(positions, axis=0).any():
        if not is_oriented:
            normal = np.eye(3)[np.ptp(positions, axis=0).argmax()]
            row_axis, column_axis = np.roll(normal, 1), np.roll(normal, 2)
        slice_order = np.argsort(positions @ normal)
        slices = [slices[index] for index in slice_order]
        origin, step = _fit_slice_positions(positions[slice_order], normal)
    else:
        # The frames of one file follow the normal; the direction of separate files is undefined.
        is_oriented = is_oriented and is_single_file
        if not is_single_file:
            _check_gaps(np.array([header.instance_number for header in headers]))
        origin, step = (
            (positions[0] if len(positions) else np.zeros(3)),
            normal * (first_frame.slice_step or 0),
        )
    affine = build_affine(row_axis * spacing[1], column_axis * spacing[0], step, origin)
    orientation_error = None if is_oriented else "The series has no orientation or no slice positions."
    return slices, resolve_orientation(affine, override, orientation_error)


def _check_uniform_geometry(slices: list[DicomSlice]) -> None:
    if not all(all(slice_.header.shape) for slice_ in slices):
        raise UnusableScanError(INVALID_DICOM, RECOPY_REMEDIATION)
    geometries = [[*slice_.header.shape, *slice_.frame.cosines, *slice_.frame.spacing] for slice_ in slices]
    if len(set(map(len, geometries))) > 1 or np.ptp(geometries, axis=0).max() > GEOMETRY_TOLERANCE:
        raise UnusableScanError(
            "The series has inconsistent geometry: its slices differ in shape, spacing or direction cosines.",
            "Keep the slices of one reconstruction, or put each reconstruction in its own directory.",
        )
    if len(slices) < 2:
        raise UnusableScanError("Expected a series of at least 2 slices; got 1.", _COPY_SERIES)


def _orthonormalize_cosines(cosines: list[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the orthonormal row direction, column direction and normal nearest to `cosines`."""
    normal = np.cross(cosines[:3], cosines[3:])
    if not abs(np.linalg.norm(normal) - 1) < 0.02:
        raise UnusableScanError("The direction cosines are not orthonormal.", GEOMETRY_REMEDIATION)
    left, _, right = np.linalg.svd(np.reshape([*cosines, *normal], (3, 3)))
    row_axis, column_axis, normal = left @ right
    return row_axis, column_axis, normal


def _fit_slice_positions(positions: np.ndarray, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least-squares origin and slice step of the sorted `positions`."""
    _check_gaps(positions @ normal)
    indices = np.arange(len(positions))
    step = np.polyfit(indices, positions, 1)[0]
    depth = step @ normal
    # In-plane drift is rounding error unless it accumulates, which indicates gantry tilt.
    if np.linalg.norm(step - depth * normal) * len(positions) < POSITION_TOLERANCE * depth:
        step = depth * normal
    origins = positions - indices[:, None] * step
    origin = origins.mean(axis=0)
    if np.linalg.norm(origins - origin, axis=1).max() > POSITION_TOLERANCE * depth:
        raise UnusableScanError(
            f"The series has inconsistent geometry: a slice is displaced by over {POSITION_TOLERANCE} steps.",
            "Export one evenly spaced reconstruction.",
        )
    return origin, step


def _check_gaps(depths: np.ndarray) -> None:
    gaps = np.diff(depths)
    median_gap = np.quantile(gaps, 0.5, method="lower")
    if duplicate_count := np.count_nonzero(gaps <= max(_MIN_GAP_RATIO * median_gap, 1e-3)):
        raise UnusableScanError(
            f"The series has duplicate slices: {duplicate_count} of {len(depths)} repeat a position.",
            "Remove the duplicate files.",
        )
    if missing_count := int((np.rint(gaps[gaps > _MAX_GAP_RATIO * median_gap] / median_gap) - 1).sum()):
        reason = f"The series has missing slices: {missing_count} of {len(depths) + missing_count}."
        raise UnusableScanError(reason, _COPY_SERIES)


def _is_inverted(slices: list[DicomSlice], bit_shift: int) -> bool:
    """Test the values too: a header can mark true Hounsfield units as inverted for display only."""
    if not slices[0].header.is_inverted:
        return False
    sampled_slices = slices[:: 1 + len(slices) // 8]
    sample = np.array([_read_slice(slice_, bit_shift, False) for slice_ in sampled_slices], np.float32)
    return bool(sample.mean() - sample.min() > _MAX_MEAN_FRACTION * np.ptp(sample))


def _read_slice(slice_: DicomSlice, bit_shift: int, invert: bool) -> np.ndarray:
    stored_values = read_frame(*slice_, bit_shift=bit_shift, invert=invert)
    if stored_values.ndim != 2:
        raise UnusableScanError("Expected grayscale slices; got RGB.", "Export the original reconstruction.")
    return rescale_values(stored_values, slice_.frame.slope, slice_.frame.intercept)
