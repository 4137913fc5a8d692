"""The head around a dentition: jaws, sinuses, spine, soft tissue and air.

Densities are relative: soft tissue is 0 and dentine is 1.
"""

from dataclasses import dataclass

import numpy as np

from dentpipe.imaging.resample import blur_volume, resample_volume, resize_volume
from dentpipe.imaging.volume import Volume
from dentpipe.simulation.dentition import Dentition, Treatment
from dentpipe.simulation.fields import (
    COARSE_AFFINE,
    COARSE_SHAPE,
    SHAPE,
    blend_into,
    compute_coordinates,
    compute_ellipsoid_sdf,
    intersect_fields,
    sample_noise,
    to_occupancy,
)
from dentpipe.teeth.fdi import PERMANENT_ARCH, Jaw


@dataclass(frozen=True, eq=False)
class Head:
    density: np.ndarray
    bone: np.ndarray
    """The bone occupancy of each voxel."""
    air: float
    cortex: float


@dataclass(frozen=True, eq=False)
class _Ridge:
    """The alveolar ridge of one jaw, as fields on the coarse grid."""

    distance: np.ndarray
    depth: np.ndarray
    """Millimetres apical to the crest."""
    buccal_offset: np.ndarray
    """Millimetres buccal to the roots."""
    end: float
    """The arc length of the last socket."""


def render_head(
    rng: np.random.Generator, dentition: Dentition, tooth_sdf: np.ndarray, background: Volume | None
) -> Head:
    """Render the head, given the distance to the nearest tooth on the coarse grid.

    `background` is a real edentulous head that replaces everything except the alveolar bone.
    """
    x, y, z = xyz = compute_coordinates(COARSE_AFFINE, COARSE_SHAPE)
    plane = np.stack(np.broadcast_arrays(x, y), -1)
    s, t = (field.astype(np.float32) for field in dentition.arch.to_arch_coordinates(plane))
    coarse_noise, fine_noise = (sample_noise(rng, COARSE_SHAPE, 16), sample_noise(rng, COARSE_SHAPE, 5))
    upper_ridge, lower_ridge = (_sample_ridge(rng, dentition, jaw, s, t, z) for jaw in Jaw)
    below_crest = np.maximum(upper_ridge.depth, lower_ridge.depth)
    sockets = intersect_fields(tooth_sdf - rng.uniform(0.4, 1.5), -below_crest, 2)
    maxilla = intersect_fields(upper_ridge.distance, upper_ridge.depth - rng.uniform(15, 22), 4)
    air_density = -rng.uniform(0.55, 1.0)
    if background is None:
        cavities, walls, lining = _sample_sinonasal_cavities(rng, xyz, upper_ridge, s, coarse_noise)
        cavities = np.maximum(cavities, 0.7 - tooth_sdf)
        maxilla = np.maximum(np.minimum(maxilla, walls), -cavities)
        bone = np.minimum.reduce(
            [maxilla, _sample_mandible(rng, lower_ridge, s, t, z), _sample_spine(rng, xyz, fine_noise)]
        )
        face = t - rng.uniform(11, 17) - 0.13 * np.abs(s) + 1.5 * coarse_noise
        air_sdf = np.minimum.reduce(
            [
                -face,
                cavities + lining,
                _sample_oral_airspace(rng, xyz, t, below_crest, tooth_sdf, coarse_noise),
            ]
        )
        soft_tissue = to_occupancy(air_sdf, 0.8) * air_density + rng.uniform(0, 0.05) * np.tanh(
            2 * sample_noise(rng, COARSE_SHAPE, 9)
        )
    else:
        bone = np.minimum(maxilla, intersect_fields(lower_ridge.distance, lower_ridge.depth - 16, 4))
        soft_tissue = resample_volume(background, COARSE_AFFINE, COARSE_SHAPE, fill=air_density).voxels
    bone = -intersect_fields(-bone - 0.25 * fine_noise - 0.3 * coarse_noise, -sockets, 1.5)

    thickness = np.where(
        lower_ridge.depth > 0,
        rng.uniform(1.5, 4) * np.clip(lower_ridge.depth / 12, 0.35, 1),
        rng.uniform(0.5, 1.4),
    )
    thickness = (thickness * np.exp(0.22 * sample_noise(rng, COARSE_SHAPE, 9))).astype(np.float32)
    marrow = (
        rng.uniform(0.12, 0.55)
        + 0.1 * sample_noise(rng, COARSE_SHAPE, 11)
        + rng.uniform(0, 0.3) * to_occupancy(tooth_sdf - 2, 4)
    )
    marrow += 0.6 * to_occupancy(
        rng.uniform(1.8, 4) - sample_noise(rng, COARSE_SHAPE, 7)
    )  # Dense bone islands.
    canal = (
        np.hypot(lower_ridge.buccal_offset, lower_ridge.depth - rng.uniform(17, 21))
        - 1.5
        + np.maximum(22 - np.abs(s), 0)
    )
    blend_into(marrow, to_occupancy(canal - 0.7, 0.8), 0.55)
    blend_into(marrow, to_occupancy(canal, 0.8), 0.05)

    cortex = rng.uniform(0.75, 1.4)
    bone_density = resize_volume(marrow, SHAPE) + sample_noise(
        rng, SHAPE, rng.uniform(1.8, 3.4)
    ) * rng.uniform(0.06, 0.22)
    np.clip(bone_density, -0.05, cortex, out=bone_density)
    cortex_density = blur_volume(
        np.where(lower_ridge.depth > 0, cortex, cortex * rng.uniform(0.6, 0.95)).astype(np.float32), 1
    )
    blend_into(
        bone_density,
        to_occupancy(resize_volume(-bone - thickness, SHAPE), rng.uniform(0.5, 1.4)),
        resize_volume(cortex_density + 0.05 * fine_noise, SHAPE),
    )
    density, occupancy = resize_volume(soft_tissue, SHAPE), to_occupancy(resize_volume(bone, SHAPE))
    blend_into(density, occupancy, bone_density if background is None else np.maximum(bone_density, density))
    return Head(density, occupancy, air_density, cortex)


def _sample_ridge(
    rng: np.random.Generator, dentition: Dentition, jaw: Jaw, s: np.ndarray, t: np.ndarray, z: np.ndarray
) -> _Ridge:
    sockets = {tooth.fdi: tooth for tooth in dentition.sockets}
    present_numbers = {tooth.fdi for tooth in dentition.teeth if tooth.treatment is not Treatment.PONTIC}
    necks, apices = (
        np.array([sockets[fdi].get_axis_point(mm) for fdi in PERMANENT_ARCH[jaw]]) for mm in (0, 13)
    )
    arc_lengths, neck_t = dentition.arch.to_arch_coordinates(necks[:, :2])
    apex_t = dentition.arch.to_arch_coordinates(apices[:, :2])[1]

    def interpolate(values: np.ndarray) -> np.ndarray:
        smoothed_values = np.convolve(np.pad(values, 1, mode="edge"), [0.2, 0.6, 0.2], "valid")
        return np.interp(s, np.sort(arc_lengths), smoothed_values).astype(np.float32)

    apical_sign = 1 if jaw is Jaw.UPPER else -1
    resorption = np.array(
        [0 if fdi in present_numbers or fdi % 10 == 8 else rng.uniform(1, 6) for fdi in PERMANENT_ARCH[jaw]]
    )
    apical_offset = apical_sign * (z - interpolate(necks[:, 2]))
    depth = apical_offset - interpolate(resorption + rng.uniform(0.3, 1.8) + rng.exponential(0.7))
    buccal_offset = (
        t - interpolate(neck_t) - interpolate(apex_t - neck_t) * np.clip(apical_offset / 13, 0, 1.15)
    )
    posterior_weight = np.clip(np.abs(s) / 45, 0, 1)
    crest_width = rng.uniform(2.4, 3.6) + posterior_weight * rng.uniform(1.6, 2.6)
    half_width = crest_width + np.clip(depth / 12, 0, 1.4) * (
        rng.uniform(1.5, 4) if jaw is Jaw.UPPER else rng.uniform(0.6, 2.4)
    )
    if jaw is Jaw.LOWER:  # Narrow at the apices; shift the chin and the body buccally below them.
        half_width -= rng.uniform(0, 2.2) * np.exp(-(((depth - 11 - 7 * posterior_weight) / 6) ** 2))
        buccal_offset -= np.clip(depth - 12, 0, 16) * (
            rng.uniform(-0.1, 0.4) * (1 - posterior_weight) + rng.uniform(0, 0.35) * posterior_weight
        )
    end = float(np.abs(arc_lengths).max())
    distance = intersect_fields(np.abs(buccal_offset) - half_width, -depth, 2.5)
    return _Ridge(
        intersect_fields(distance, np.abs(s) - end - rng.uniform(6, 10), 5), depth, buccal_offset, end
    )


def _sample_mandible(
    rng: np.random.Generator, ridge: _Ridge, s: np.ndarray, t: np.ndarray, z: np.ndarray
) -> np.ndarray:
    base_sdf = ridge.depth - rng.uniform(24, 32) + np.abs(s) * 0.08 + np.maximum(np.abs(s) - 55, 0) * 0.25
    front_edge = ridge.end - rng.uniform(-2, 8) - np.clip(ridge.depth + 3, 0, 12) * 1.2
    plate_sdf = np.abs(t - rng.uniform(7, 11) + np.clip(ridge.depth, 0, 12) * 0.25) - rng.uniform(2.5, 4.5)
    ramus = intersect_fields(plate_sdf + np.maximum(z, 0) * 0.04, np.abs(np.abs(s) - front_edge - 17) - 17, 4)
    return intersect_fields(-intersect_fields(-ridge.distance, -ramus, 4), base_sdf, 7)


def _sample_sinonasal_cavities(
    rng: np.random.Generator, xyz: list[np.ndarray], ridge: _Ridge, s: np.ndarray, coarse_noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distance fields of the cavities and of their walls and palate, and the mucosa thickness."""
    x, y, z = xyz
    floor, roof = rng.uniform(11, 24), rng.uniform(17, 24)
    mirrored_xyz = [np.abs(x), y, z]
    sinus = compute_ellipsoid_sdf(
        mirrored_xyz, [rng.uniform(23, 28), rng.uniform(33, 40), floor + 19], [13, rng.uniform(16, 22), 19]
    )
    nose = compute_ellipsoid_sdf(mirrored_xyz, [6.5, 35, roof + 21], [5.5, 38, 18])
    cavities = np.minimum(sinus + 1.1 * coarse_noise, nose + 0.4 * coarse_noise)
    vault = np.abs(z - roof + x**2 / 60 + np.maximum(22 - y, 0) * 0.3) - rng.uniform(1.5, 3)
    palate = np.maximum.reduce(np.broadcast_arrays(vault, ridge.buccal_offset, y - 50, np.abs(s) - ridge.end))
    lining = np.maximum(rng.uniform(-2, 4) + 2 * np.roll(coarse_noise, 40, 1), 0.3) + (
        30 if rng.random() < 0.1 else 0
    )
    return cavities, np.minimum(cavities - rng.uniform(0.7, 1.6), palate), lining


def _sample_spine(rng: np.random.Generator, xyz: list[np.ndarray], fine_noise: np.ndarray) -> np.ndarray:
    x, y, z = xyz
    vertebrae = compute_ellipsoid_sdf(
        [x, y, (z + rng.uniform(0, 17)) % 17], [0, rng.uniform(76, 90), 8.5], [12, 9, 8.5]
    )
    hyoid = np.hypot(np.hypot(x, y - 62) - 16, z + rng.uniform(36, 50)) - 2.5 + np.maximum(y - 66, 0)
    return np.minimum(vertebrae + 0.8 * fine_noise, hyoid)


def _sample_oral_airspace(
    rng: np.random.Generator,
    xyz: list[np.ndarray],
    t: np.ndarray,
    below_crest: np.ndarray,
    tooth_sdf: np.ndarray,
    coarse_noise: np.ndarray,
) -> np.ndarray:
    x, y, z = xyz
    pharynx = compute_ellipsoid_sdf(
        [x, y, 0 * z], [0, rng.uniform(60, 70), 0], [rng.uniform(8, 15), rng.uniform(3, 7), 9]
    )
    supralingual = compute_ellipsoid_sdf(
        xyz, [0, 28, rng.uniform(2, 9)], [16, 24, rng.uniform(1, 8)]
    ) + rng.choice([0, 20])
    pericoronal = np.maximum(np.minimum(tooth_sdf - 2, np.maximum(np.abs(t) - 5, y - 42)), below_crest + 3)
    pocket_sdf = np.maximum(pericoronal, 2 * np.roll(coarse_noise, 60, 0) + rng.uniform(-3, 4))
    return np.minimum(np.minimum(pharynx, supralingual) + coarse_noise, pocket_sdf)
