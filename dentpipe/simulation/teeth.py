"""Rendering of teeth and dental treatments into a head."""

from dataclasses import dataclass

import numpy as np

from dentpipe.imaging.resample import (
    VoxelSlices,
    crop_volume,
    get_bounding_slices,
    get_grid_corners,
    resample_volume,
)
from dentpipe.imaging.volume import Volume
from dentpipe.simulation.dentition import Dentition, SimulatedTooth, Treatment
from dentpipe.simulation.fields import (
    AFFINE,
    SHAPE,
    blend_into,
    compute_coordinates,
    compute_ellipsoid_sdf,
    intersect_fields,
    sample_noise,
    to_occupancy,
)
from dentpipe.simulation.head import Head, render_head

MAX_DISTANCE_MM = 4.0
"""Distances to teeth are clipped to this value."""


@dataclass(frozen=True, eq=False)
class Phantom:
    """The artifact-free density and its ground truth, on the simulation grid."""

    density: np.ndarray
    labels: np.ndarray
    caries: np.ndarray
    air: float


@dataclass(frozen=True, eq=False)
class _ToothFields:
    """The fields of one tooth in millimetres, over its bounding box."""

    tooth: SimulatedTooth
    box: VoxelSlices
    distance: np.ndarray
    mesial: np.ndarray
    buccal: np.ndarray
    coronal: np.ndarray
    """Along the tooth axis, from the cervical line towards the crown."""


@dataclass(frozen=True)
class _Materials:
    enamel: float
    enamel_mm: float
    pulp: float
    pulp_mm: float
    """The depth of the pulp below the surface, which increases with age."""
    ligament_mm: float
    socket_wall: float
    metal: float


def render_phantom(
    rng: np.random.Generator, dentition: Dentition, background: Volume | None = None
) -> Phantom:
    distance_map = np.full(SHAPE, MAX_DISTANCE_MM, np.float32)
    tooth_fields = [
        fields
        for tooth in dentition.teeth
        if (fields := _compute_tooth_fields(rng, tooth, Volume(distance_map, AFFINE)))
    ]
    for fields in tooth_fields:
        if fields.tooth.treatment is not Treatment.PONTIC:
            np.minimum(distance_map[fields.box], fields.distance, out=distance_map[fields.box])
    head = render_head(
        rng, dentition, (distance_map[::2, ::2, ::2] + distance_map[1::2, 1::2, 1::2]) / 2, background
    )
    materials = _Materials(
        *rng.uniform([1.25, 0.9, 0, 1.8, 0, 0, 3], [2.0, 1.6, 0.45, 2.8, 0.28, 1, 9]).tolist()
    )
    phantom = Phantom(head.density, np.zeros(SHAPE, np.uint8), np.zeros(SHAPE, bool), head.air)
    for fields in tooth_fields:
        if fields.tooth.label:
            _render_socket(rng, fields, head, materials)
    for fields in tooth_fields:
        is_nearest = fields.distance <= distance_map[fields.box]
        density, lesion_mask = _render_tissues(rng, fields, materials)
        blend_into(phantom.density[fields.box], to_occupancy(fields.distance) * is_nearest, density)
        phantom.labels[fields.box][is_nearest & (fields.distance < 0)] = fields.tooth.label
        phantom.caries[fields.box] |= lesion_mask & is_nearest & (fields.distance < 0)
    for fields in tooth_fields:
        if dentition.braces and fields.tooth.erupted and fields.tooth.fdi % 10 < 7:
            blend_into(
                phantom.density[fields.box],
                _render_bracket(fields) * (distance_map[fields.box] > 0),
                materials.metal,
            )
    return phantom


def _compute_tooth_fields(
    rng: np.random.Generator, tooth: SimulatedTooth, grid: Volume
) -> _ToothFields | None:
    shape = tooth.shape
    source_sdf = Volume(shape.distance.voxels, tooth.pose @ shape.distance.affine)
    box = get_bounding_slices(grid, get_grid_corners(source_sdf.affine, source_sdf.voxels.shape))
    region = crop_volume(grid, box)
    size = region.voxels.shape
    if min(size) < 2:
        return None
    distance = resample_volume(
        source_sdf, region.affine, size, fill=MAX_DISTANCE_MM
    ).voxels + 0.08 * sample_noise(rng, size, 9)
    mesial = np.cross([0, 1, 0], shape.axis)
    mesial /= np.linalg.norm(mesial)
    axes = np.array([mesial, np.cross(shape.axis, mesial), shape.axis]) @ np.linalg.inv(tooth.pose[:3, :3])
    x, y, z = compute_coordinates(region.affine, size)
    neck = tooth.get_axis_point(0).tolist()
    u, v, w = (a * (x - neck[0]) + b * (y - neck[1]) + c * (z - neck[2]) for a, b, c in axes.tolist())
    distance = intersect_fields(
        distance,
        shape.crown_height - shape.length * tooth.completeness - w - 3 * (tooth.completeness >= 1),
        1,
    )
    if tooth.treatment in (Treatment.IMPLANT, Treatment.PONTIC):
        distance = np.maximum(distance, -w)
    if tooth.treatment is Treatment.IMPLANT:
        screw_sdf = np.hypot(u, v) - rng.uniform(1.7, 2.4) - 0.03 * w + 0.15 * np.sin(7 * w)
        distance = np.minimum(distance, intersect_fields(screw_sdf, np.abs(w + 5) - rng.uniform(5.5, 8), 1))
    return _ToothFields(tooth, box, distance, u, v, w)


def _render_socket(rng: np.random.Generator, fields: _ToothFields, head: Head, materials: _Materials) -> None:
    """Render the lamina dura, the periodontal ligament and the follicle of an unerupted crown."""
    density, bone = head.density[fields.box], head.bone[fields.box]
    ligament_width = materials.ligament_mm * np.exp(0.35 * sample_noise(rng, density.shape, 8))
    if not fields.tooth.erupted:
        ligament_width += to_occupancy(-fields.coronal, 3) * rng.uniform(0.2, 1.2)
    wall = to_occupancy(fields.distance - ligament_width - 0.5) * bone * materials.socket_wall
    blend_into(density, wall, np.maximum(density, 0.9 * head.cortex))
    ligament = (to_occupancy(fields.distance - ligament_width) - to_occupancy(fields.distance)) / (
        1.001 - to_occupancy(fields.distance)
    )
    blend_into(density, ligament * bone, 0.05)


def _render_tissues(
    rng: np.random.Generator, fields: _ToothFields, materials: _Materials
) -> tuple[np.ndarray, np.ndarray]:
    """Return the density inside a tooth and its caries mask."""
    tooth, depth, coronal = fields.tooth, -fields.distance, fields.coronal
    height, xyz = tooth.shape.crown_height, (fields.mesial, fields.buccal, fields.coronal)
    density = (
        rng.normal(1, 0.03)
        + 0.03 * sample_noise(rng, depth.shape, 6)
        + np.clip(coronal, -14, 0) * rng.uniform(0, 0.012)
    )
    if tooth.treatment in (Treatment.IMPLANT, Treatment.PONTIC):
        blend_into(
            density,
            np.ones_like(coronal),
            np.where(coronal > 0, rng.uniform(1.4, materials.metal), rng.uniform(2.3, 5)),
        )
        return density, np.zeros(depth.shape, bool)
    thickness = (
        materials.enamel_mm * (1 if tooth.fdi % 10 > 3 else 0.7) * np.clip(coronal / height * 1.7, 0, 1.1)
    )
    blend_into(density, to_occupancy(depth - thickness) * (coronal > 0), materials.enamel)

    # The pulp follows the maximum depth at each level, so that it extends into every root.
    height_index = np.clip(coronal.astype(int) + 40, 0, 80)
    max_depths = np.zeros(81, np.float32)
    np.maximum.at(max_depths, height_index[depth > 0], depth[depth > 0])
    core_depth = np.interp(coronal + 40, np.arange(81) + 0.5, max_depths).astype(np.float32)
    canal = rng.uniform(0.3, 0.65) + (0.7 if tooth.completeness < 0.85 else 0)
    wall = materials.pulp_mm + (0.6 if tooth.fdi % 10 > 5 else 0)
    pulp = to_occupancy(np.maximum(np.clip(core_depth - canal, 0.35, wall) - depth, coronal - 0.25 * height))
    blend_into(
        density, pulp, rng.uniform(2, 4) if tooth.treatment is Treatment.ROOT_FILLING else materials.pulp
    )

    restoration_density = materials.metal if rng.random() < 0.55 else rng.uniform(1.2, 2.6)
    if tooth.treatment in (Treatment.FILLING, Treatment.ROOT_FILLING):
        cavity = compute_ellipsoid_sdf(
            xyz, [rng.normal(0, 1.5), 0, height - 1], rng.uniform([2, 1.5, 2.5], [5, 3, 5]).tolist()
        )
        blend_into(density, to_occupancy(cavity), restoration_density)
    if tooth.treatment is Treatment.CROWN:
        blend_into(density, to_occupancy(depth - 1.1) * (coronal > 0), restoration_density)
    if not tooth.decayed:
        return density, np.zeros(depth.shape, bool)
    radius = rng.uniform(1.5, 2.6)
    center = [rng.choice([-1, 1]) * (tooth.shape.width / 2 - 1), 0, height * rng.uniform(0.3, 0.55)]
    lesion = compute_ellipsoid_sdf(xyz, center, [radius, 4.5, radius])
    blend_into(density, to_occupancy(lesion, 1) * 0.85, 0.1)
    return density, lesion < 0


def _render_bracket(fields: _ToothFields) -> np.ndarray:
    """Return the occupancy of a buccal orthodontic bracket and its wire segment."""
    height_offset = np.abs(fields.coronal - 0.55 * fields.tooth.shape.crown_height)
    bracket_sdf = np.maximum.reduce([fields.distance - 1.6, np.abs(fields.mesial) - 1.5, height_offset - 1.4])
    wire_sdf = np.maximum(np.hypot(fields.distance - 1.4, height_offset) - 0.35, np.abs(fields.mesial) - 4.5)
    return to_occupancy(np.minimum(bracket_sdf, wire_sdf)) * (fields.buccal > 1.5)
