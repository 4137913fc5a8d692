"""Position and size of each numbered tooth, in a representation shared by CBCT and X-rays."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.quality.image import MOLAR_MM
from dentpipe.teeth.crop import convert_box_to_slices, estimate_molar_width
from dentpipe.teeth.fdi import PERMANENT_ARCH, PRIMARY_NUMBERS, Jaw, get_jaw, is_primary, to_permanent
from dentpipe.teeth.result import CbctTeeth, View, XrayTeeth

if TYPE_CHECKING:  # Importing scipy.optimize would slow down X-ray processing.
    from dentpipe.teeth.trough import Trough

TYPICAL_VOLUMES_MM3 = {
    Jaw.UPPER: (550, 400, 730, 610, 550, 1040, 940, 770),
    Jaw.LOWER: (290, 370, 620, 520, 520, 1020, 1000, 960),
}
"""From the central incisor to the third molar: the medians of five public dentitions."""
TYPICAL_AREAS = {Jaw.UPPER: (86, 69, 90, 79, 72, 100, 92, 67), Jaw.LOWER: (41, 49, 74, 70, 75, 124, 116, 86)}
"""On a panoramic, relative to 100 for the upper first molar: the medians of the UFBA-425 masks."""
SAMPLE_MM = 0.8
MIN_TRUNCATION_AREA_MM2, MIN_TRUNCATION_LENGTH_MM = 10, 3
"""A tooth is truncated if its cross-section at the image border reaches this area or length."""
TOOTH_LENGTH_MM, ROOT_DEPTH_MM = 20, 15
"""The typical tooth length, and the distance from the occlusal plane that a scan must cover."""
MIN_FULL_ARCH_WIDTH_MM = 100
MAX_RETAINED_PRIMARY_TEETH = 2
_APICAL_SIGN = {Jaw.UPPER: 1, Jaw.LOWER: -1}


@dataclass(frozen=True, kw_only=True)
class ToothPosition:
    arc_length: float
    """In millimetres, increasing towards the patient's left."""
    arch_distance: float
    size: float
    width: float
    """The standard deviation of the tooth's coordinates along the arch."""
    is_truncated: bool


@dataclass(frozen=True)
class ToothLayout:
    positions: dict[int, ToothPosition]
    """By FDI number. Unerupted successors of primary teeth are excluded."""
    typical_sizes: Mapping[Jaw, tuple[int, ...]]
    jaw_coverage: dict[Jaw, float]
    """The fraction of each jaw inside the field of view, where it can be estimated."""
    is_full_dentition: bool = True
    """Whether the view is expected to contain every tooth."""
    is_developing: bool = False
    """Whether this is a primary or mixed dentition, whose roots are incomplete or resorbed."""

    def get_typical_size(self, fdi: int) -> float:
        return self.typical_sizes[get_jaw(fdi)][fdi % 10 - 1]


def list_erupted_teeth(jaw: Jaw, numbers: Container[int]) -> list[int]:
    """Return the `numbers` of `jaw` in arch order, without the successors of primary teeth in `numbers`."""
    predecessors = {to_permanent(fdi): fdi for fdi in PRIMARY_NUMBERS if fdi in numbers}
    arch = (predecessors.get(fdi, fdi) for fdi in PERMANENT_ARCH[jaw])
    return [fdi for fdi in arch if fdi in numbers]


def compute_cbct_layout(scan: Volume, teeth: CbctTeeth, troughs: dict[Jaw, Trough]) -> ToothLayout:
    strides = np.maximum(np.round(SAMPLE_MM / scan.spacing), 1).astype(int)
    subsample = tuple(slice(None, None, step) for step in strides)
    low, high = _find_unpadded_bounds(scan.voxels[subsample].copy())
    labels, spacing = teeth.mask.voxels[subsample], strides * scan.spacing
    indices = np.argwhere(labels)
    voxel_labels = labels[tuple(indices.T)]
    positions = {}
    for fdi in (tooth.fdi for tooth in teeth.teeth if tooth.fdi and tooth.fdi in voxel_labels):
        voxels = indices[voxel_labels == fdi]
        trough, points = troughs[get_jaw(fdi)], scan.to_patient(voxels * strides)
        arc_length, arch_distance, _ = trough.to_arch_coordinates(points.mean(0))
        extents = np.concatenate([(voxels == edge).sum(0) * spacing.prod() / spacing for edge in (low, high)])
        positions[fdi] = ToothPosition(
            arc_length=arc_length,
            arch_distance=abs(arch_distance),
            size=len(voxels) * spacing.prod(),
            width=np.std(points @ trough.frame[:3, :2] @ trough.arch.compute_tangent(arc_length)),
            is_truncated=extents.max() >= MIN_TRUNCATION_AREA_MM2,
        )
    coverage, jaw_levels = {}, {get_jaw(fdi): troughs[get_jaw(fdi)].level for fdi in positions}
    for jaw, apical_sign in _APICAL_SIGN.items() if jaw_levels else ():
        level = _estimate_occlusal_level(jaw_levels) + apical_sign * ROOT_DEPTH_MM
        arch = scan.to_index(troughs[jaw].to_patient(np.linspace(-50, 50, 21), 0, level)) / strides
        coverage[jaw] = float(((low <= arch) & (arch <= high)).all(1).mean())
    return ToothLayout(positions, TYPICAL_VOLUMES_MM3, coverage)


def compute_xray_layout(scan: Radiograph, teeth: XrayTeeth) -> ToothLayout:
    if not teeth.teeth:
        return ToothLayout({}, TYPICAL_AREAS, {}, is_full_dentition=False)
    pixel_mm = MOLAR_MM / estimate_molar_width(teeth)
    low, high = _find_unpadded_bounds(scan.pixels)
    pixels = {}
    for tooth in teeth.teeth:
        window = convert_box_to_slices(tooth.box, 0, teeth.mask.shape)
        indices = np.argwhere(teeth.mask[window] == tooth.label) + np.array(
            [axis_slice.start for axis_slice in window]
        )
        if tooth.fdi and len(indices):
            pixels[tooth.fdi] = indices
    inset = round(1 / pixel_mm)  # Predicted masks often end just inside the border.
    positions, jaw_levels = {}, {}
    for jaw in Jaw:
        numbers = list_erupted_teeth(jaw, pixels)
        centers = np.reshape([pixels[fdi].mean(0) for fdi in numbers], (-1, 2)) * pixel_mm
        if numbers:
            jaw_levels[jaw] = -float(np.median(centers[:, 0]))
        axis = int(np.ptp(centers, axis=0).argmax()) if len(centers) > 1 else 1
        for fdi, arc_length, arch_distance in zip(numbers, *_fit_arch_parabola(centers, axis), strict=True):
            extents = np.concatenate([(pixels[fdi] == edge).sum(0) for edge in (low + inset, high - inset)])
            positions[fdi] = ToothPosition(
                arc_length=arc_length,
                arch_distance=arch_distance,
                size=len(pixels[fdi]) * pixel_mm**2,
                width=pixels[fdi][:, axis].std() * pixel_mm,
                is_truncated=extents.max() * pixel_mm >= MIN_TRUNCATION_LENGTH_MM,
            )
    width, height = np.ptp(np.reshape([tooth.box for tooth in teeth.teeth], (-1, 2)), axis=0) * pixel_mm
    coverage = (
        _compute_jaw_coverage(jaw_levels, low[0] * pixel_mm, high[0] * pixel_mm)
        if jaw_levels and width > height
        else {}
    )
    is_full_dentition = teeth.view is View.PANORAMIC or max(width, height) > MIN_FULL_ARCH_WIDTH_MM
    is_developing = len(positions) < len(pixels) or sum(map(is_primary, pixels)) > MAX_RETAINED_PRIMARY_TEETH
    return ToothLayout(positions, TYPICAL_AREAS, coverage, is_full_dentition, is_developing)


def _compute_jaw_coverage(levels: dict[Jaw, float], top: float, bottom: float) -> dict[Jaw, float]:
    """Return the distance from the occlusal plane to each image border, in tooth lengths up to 1."""
    occlusal_y = -_estimate_occlusal_level(levels)
    fractions = np.clip(np.array([occlusal_y - top, bottom - occlusal_y]) / TOOTH_LENGTH_MM, 0, 1).tolist()
    return dict(zip(Jaw, fractions, strict=True))


def _estimate_occlusal_level(levels: dict[Jaw, float]) -> float:
    """Return the height of the occlusal plane, given the height of each jaw's tooth centers."""
    return float(np.mean([level - _APICAL_SIGN[jaw] * TOOTH_LENGTH_MM / 2 for jaw, level in levels.items()]))


def _fit_arch_parabola(centers: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each tooth's position along `axis` and distance from a fitted parabola; flip-invariant."""
    if len(centers) < 2:
        return np.zeros(len(centers)), np.zeros(len(centers))
    arc_length, offsets = centers[:, axis] - centers[:, axis].mean(), centers[:, 1 - axis]
    vandermonde = np.vander(arc_length, 3)
    arch_distance = np.abs(offsets - vandermonde @ np.linalg.lstsq(vandermonde, offsets)[0])
    return (arc_length if arc_length @ np.arange(len(arc_length)) >= 0 else -arc_length), arch_distance


def _find_unpadded_bounds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last index along each axis whose slice is not constant."""
    varying_indices = [
        np.flatnonzero(np.ptp(values, axis=tuple(set(range(values.ndim)) - {axis})))
        for axis in range(values.ndim)
    ]
    bounds = np.array([indices[[0, -1]] if indices.size else (0, 0) for indices in varying_indices])
    return bounds[:, 0], bounds[:, 1]
