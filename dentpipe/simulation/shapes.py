"""Tooth shapes, generated from textbook dimensions or extracted from label volumes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dentpipe.errors import DentpipeError
from dentpipe.imaging.read import read_volume
from dentpipe.imaging.resample import blur_volume, build_grid_affine, crop_volume
from dentpipe.imaging.volume import Volume
from dentpipe.teeth.fdi import PERMANENT_ARCH, Jaw, is_left

SHAPE_SPACING_MM = 0.4
MARGIN = 7
"""Padding in voxels, so that a tooth's distance field extends into the bone."""

# By position: crown width, crown depth, crown height and root length in mm, then the buccal and mesial
# tilt in degrees.
DIMENSIONS = {
    Jaw.UPPER: [
        (8.6, 7.1, 10.8, 12.8, 26, 2),
        (6.8, 6.3, 9.4, 13.0, 27, 6),
        (7.7, 8.2, 10.3, 16.5, 17, 10),
        (7.1, 9.3, 8.2, 13.4, 5, 4),
        (6.7, 9.2, 7.6, 13.8, 5, 3),
        (10.3, 11.3, 7.3, 12.8, 5, 0),
        (9.7, 11.3, 7.2, 12.3, 10, -6),
        (8.9, 10.6, 6.8, 10.8, 14, -12),
    ],
    Jaw.LOWER: [
        (5.3, 5.8, 8.9, 12.4, 22, 0),
        (5.9, 6.2, 9.4, 13.4, 20, 0),
        (6.8, 7.6, 10.8, 15.2, 14, 3),
        (7.0, 7.7, 8.6, 14.0, 2, 4),
        (7.2, 8.3, 8.0, 14.4, -6, 6),
        (11.2, 10.4, 7.5, 13.6, -12, 8),
        (10.7, 10.1, 7.3, 13.0, -17, 13),
        (10.4, 9.8, 7.0, 11.0, -22, 20),
    ],
}


@dataclass(frozen=True, eq=False)
class ToothShape:
    """A tooth in arch coordinates: x mesial, y buccal, z occlusal.

    The origin is above the crown center, at the height of its tip. One shape is used for both sides.
    """

    distance: Volume
    """The signed distance to the surface in millimetres, negative inside."""
    axis: np.ndarray
    """Unit vector from root to crown."""
    crown: np.ndarray
    """The crown center."""
    width: float
    crown_height: float
    length: float


ToothTemplates = dict[tuple[Jaw, int], list[ToothShape]]
"""The tooth shapes of one person, by jaw and position."""


def generate_procedural_shape(jaw: Jaw, position: int, rng: np.random.Generator) -> ToothShape:
    width, depth, height, root_length, buccal_tilt, mesial_tilt = DIMENSIONS[jaw][position - 1]
    width, depth, height = np.array([width, depth, height]) * rng.normal(1, 0.04, 3)
    root_length *= rng.normal(1, 0.1)
    half_extent = width / 2 + 5, depth / 2 + 5.5
    axis_ranges = (
        (-half_extent[0], half_extent[0]),
        (-half_extent[1], half_extent[1]),
        (-height - root_length - 3, 3),
    )
    x, y, z = np.ix_(*(np.arange(start, stop, SHAPE_SPACING_MM) for start, stop in axis_ranges))
    neck = np.array([width * rng.uniform(0.68, 0.78), depth * rng.uniform(0.85, 0.92)]) / 2
    mask = _generate_crown(x, y, -z / height, position, (width / 2, depth / 2), neck, rng)
    mask |= _generate_roots(
        x, y, (-z - height) / root_length, _sample_root_geometry(jaw, position, rng), neck, rng
    )
    tilt = Rotation.from_euler("xy", [-buccal_tilt, mesial_tilt], degrees=True).as_matrix()
    affine = build_grid_affine([0, 0, 0], tilt) @ build_grid_affine(
        [x.min(), y.min(), z.min()], SHAPE_SPACING_MM
    )
    return _build_shape(Volume(mask, affine), jaw, position)


def _generate_crown(
    x: np.ndarray,
    y: np.ndarray,
    height: np.ndarray,
    position: int,
    radii: tuple[float, float],
    neck: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the crown mask. `height` is 0 at the tip and 1 at the cervical line."""
    height_fractions = [0, 0.15, 0.4, 0.75, 1]
    x_profiles = {1: [0.9, 1, 0.98, 0.85], 2: [0.8, 0.98, 0.98, 0.85], 3: [0.15, 0.7, 1, 0.88]}
    y_profiles = {1: [0.18, 0.32, 0.6, 1], 2: [0.18, 0.34, 0.62, 1], 3: [0.15, 0.42, 0.75, 1]}
    a = np.interp(
        height,
        height_fractions,
        [*np.multiply(x_profiles.get(position, [0.7, 0.9, 1, 0.92]), radii[0]), neck[0]],
    )
    b = np.interp(
        height,
        height_fractions,
        [*np.multiply(y_profiles.get(position, [0.62, 0.8, 0.95, 1]), radii[1]), neck[1]],
    )
    exponent = rng.uniform(2.4, 3.2) if position > 5 else rng.uniform(2, 2.5)
    top = np.zeros(1)
    if position > 3:
        fissure = np.exp(-((y / 1.6) ** 2)) + (0.6 * np.exp(-((x / 1.2) ** 2)) if position > 5 else x**2 / 14)
        top = fissure * rng.uniform(0.08, 0.24)
    return (np.abs(x / a) ** exponent + np.abs(y / b) ** exponent < 1) & (height >= top) & (height <= 1)


def _sample_root_geometry(jaw: Jaw, position: int, rng: np.random.Generator) -> list[tuple[float, ...]]:
    """Return each root's x and y offset and half-size, as fractions of the cervical half-size."""
    if position > 5 and jaw is Jaw.UPPER:
        return [(0.52, 0.42, 0.46, 0.58), (-0.52, 0.48, 0.46, 0.5), (0, -0.52, 0.75, 0.5)]
    if position > 5:
        return [(0.55, 0, 0.48, 0.98), (-0.55, 0, 0.48, 0.9)]
    if position == 4 and jaw is Jaw.UPPER and rng.random() < 0.6:
        return [(0, 0.45, 0.9, 0.55), (0, -0.45, 0.9, 0.55)]
    return [(0, 0, 1, 1)]


def _generate_roots(
    x: np.ndarray,
    y: np.ndarray,
    height_fraction: np.ndarray,
    roots: list[tuple[float, ...]],
    neck: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the root mask. `height_fraction` is 0 at the cervical line and 1 at the apex."""
    root_fraction = np.clip(height_fraction, 0, 1)
    mask = (x / neck[0]) ** 2 + (y / neck[1]) ** 2 < 1 - (root_fraction / 0.45) ** 2
    spread = 1 + rng.uniform(-0.5, 1.0) * np.sin(root_fraction * 2)
    taper = (1 - root_fraction ** rng.uniform(1.4, 2.2)) ** 0.6 * 0.93 + 0.07
    for dx, dy, a, b in roots:
        bend = rng.normal([-1, 0], [1.0, 0.6])
        u = (x - bend[0] * root_fraction**2.5) / neck[0] - dx * spread
        v = (y - bend[1] * root_fraction**2.5) / neck[1] - dy * spread
        mask |= (u / a) ** 2 + (v / b) ** 2 < taper**2
    return mask & (height_fraction >= 0) & (height_fraction <= 1)


@cache
def read_tooth_templates(source: Path) -> list[ToothTemplates]:
    """Extract the complete teeth of `source`, an FDI label volume or a directory of them."""
    files = sorted(source.glob("*.nii*")) if source.is_dir() else [source]
    template_sets = [templates for file in files if (templates := extract_tooth_templates(read_volume(file)))]
    if not template_sets:
        raise DentpipeError("The anatomy directory contains no NIfTI label volume with FDI-numbered teeth.")
    return template_sets


def extract_tooth_templates(labels: Volume) -> ToothTemplates:
    boxes = dict(enumerate(ndimage.find_objects(labels.voxels.astype(np.uint8)), 1))
    templates: ToothTemplates = {}
    for jaw, numbers in PERMANENT_ARCH.items():
        masks = {
            fdi: _extract_padded_mask(crop_volume(labels, boxes[fdi]), fdi)
            for fdi in numbers
            if boxes.get(fdi)
        }
        if len(masks) < 6:
            continue
        centers = np.array([mask.to_patient(np.argwhere(mask.voxels)).mean(0) for mask in masks.values()])
        occlusal_normal = np.linalg.svd(centers - centers.mean(0))[2][-1]
        occlusal_normal *= np.sign(occlusal_normal[2])
        for (fdi, mask), tangent in zip(masks.items(), np.gradient(centers, axis=0), strict=True):
            buccal = np.cross(tangent, occlusal_normal)
            buccal /= np.linalg.norm(buccal)
            mesial = np.cross(occlusal_normal, buccal) * (-1 if is_left(fdi) else 1)
            axes = np.array([mesial, buccal, -occlusal_normal if jaw is Jaw.UPPER else occlusal_normal])
            shape = _build_shape(
                Volume(mask.voxels, build_grid_affine([0, 0, 0], axes) @ mask.affine), jaw, fdi % 10
            )
            if _is_complete(shape, jaw, fdi % 10):
                templates.setdefault((jaw, fdi % 10), []).append(shape)
    return templates


def _extract_padded_mask(labels: Volume, fdi: int) -> Volume:
    return Volume(np.pad(labels.voxels == fdi, MARGIN), labels.affine @ build_grid_affine([-MARGIN] * 3, 1))


def _is_complete(shape: ToothShape, jaw: Jaw, position: int) -> bool:
    width, _, height, root_length, _, _ = DIMENSIONS[jaw][position - 1]
    is_connected = ndimage.label(shape.distance.voxels < 0)[1] == 1
    return is_connected and shape.length > 0.75 * (height + root_length) and 0.75 < shape.width / width < 1.35


def _build_shape(mask: Volume, jaw: Jaw, position: int) -> ToothShape:
    """Build a shape from `mask`, whose axes are mesial, buccal and occlusal, with any origin."""
    points = mask.to_patient(np.argwhere(mask.voxels))
    top, median_z = points[:, 2].max(), np.median(points[:, 2])
    axis = points[points[:, 2] >= median_z].mean(0) - points[points[:, 2] <= median_z].mean(0)
    axis /= np.linalg.norm(axis)
    projections, height = points @ axis, DIMENSIONS[jaw][position - 1][2]
    crown_points = points[projections > projections.max() - height]
    origin = np.array([*crown_points[:, :2].mean(0), top])
    outside_distance, inside_distance = (
        ndimage.distance_transform_edt(m, mask.spacing) for m in (~mask.voxels, mask.voxels)
    )
    distance = outside_distance - inside_distance + np.where(mask.voxels, 0.5, -0.5) * mask.spacing.mean()
    return ToothShape(
        distance=Volume(
            blur_volume(distance.astype(np.float32), 0.7) - 0.03, build_grid_affine(-origin, 1) @ mask.affine
        ),
        axis=axis,
        crown=crown_points.mean(0) - origin,
        width=float(np.ptp(np.percentile(crown_points[:, 0], [0.3, 99.7]))) + 0.2,
        crown_height=height,
        length=float(np.ptp(projections)),
    )
