"""Random dentitions: which teeth are present, their poses and their treatments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from scipy.spatial.transform import Rotation

from dentpipe.imaging.resample import build_grid_affine
from dentpipe.imaging.volume import transform_points
from dentpipe.simulation.shapes import ToothShape, ToothTemplates, generate_procedural_shape
from dentpipe.teeth.arch import Arch
from dentpipe.teeth.fdi import FIRST_UNNUMBERED, PERMANENT_ARCH, Jaw, get_jaw


class Treatment(Enum):
    NONE = auto()
    FILLING = auto()
    CROWN = auto()
    ROOT_FILLING = auto()
    IMPLANT = auto()
    PONTIC = auto()


@dataclass(frozen=True, eq=False)
class SimulatedTooth:
    fdi: int
    """The arch position; a primary or supernumerary tooth has that of the adjacent permanent tooth."""
    label: int
    """The value in the label volume; 0 for an implant or a pontic."""
    shape: ToothShape
    pose: np.ndarray
    """The 4x4 affine from shape coordinates to dentition coordinates."""
    treatment: Treatment = Treatment.NONE
    erupted: bool = True
    completeness: float = 1
    """The fraction of the full length that has developed or, if resorbed, remains."""
    decayed: bool = False
    is_primary: bool = False

    def get_axis_point(self, offset: float) -> np.ndarray:
        """Return the point on the tooth axis `offset` millimetres apical to the cervical line."""
        shape = self.shape
        return transform_points(self.pose, shape.crown - shape.axis * (0.42 * shape.crown_height + offset))

    def perturb_pose(
        self, shift: Sequence[float] | np.ndarray, degrees: Sequence[float] | np.ndarray
    ) -> np.ndarray:
        """Return the pose after a rotation about the crown and a translation, both in shape coordinates."""
        rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
        return self.pose @ build_grid_affine(self.shape.crown + shift - rotation @ self.shape.crown, rotation)


@dataclass(frozen=True, eq=False)
class Dentition:
    """Millimetres, LPS, with the origin between the crowns of the lower central incisors."""

    arch: Arch
    sockets: list[SimulatedTooth]
    """The nominal poses of all 32 teeth, which determine the shape of the jaws."""
    teeth: list[SimulatedTooth]
    braces: bool


def sample_dentition(
    rng: np.random.Generator, templates: Sequence[ToothTemplates], missing: int | None = None
) -> Dentition:
    """Sample a dentition with `missing` absent teeth, third molars excluded; random if None."""
    arch = Arch(opening=rng.uniform(1.22, 1.5), bend=rng.uniform(18, 26))
    if missing is None:
        missing = int(
            rng.choice(
                np.array([0, rng.integers(1, 5), rng.integers(4, 10), rng.integers(10, 24)]),
                p=[0.35, 0.35, 0.22, 0.08],
            )
        )
    missing_teeth = _sample_missing_teeth(rng, missing)
    sockets = _position_teeth(rng, arch, _sample_shapes(rng, templates), missing_teeth)
    age = rng.choice(["child", "teen", "adult"], p=[0.12, 0.38, 0.5]) if missing == 0 else "adult"
    treatment_probability = rng.choice([0, 0.15, 0.5]) * (1 if age == "adult" else 0.3)
    prosthesis_probability = rng.choice([0, 0.6])
    third_molar_probability = rng.choice([0.05, 0.6, 0.95])
    has_late_second_molars = age == "child" or (age == "teen" and rng.random() < 0.4)
    teeth = []
    for tooth in sockets:
        position = tooth.fdi % 10
        if tooth.fdi in missing_teeth:
            if rng.random() < prosthesis_probability and not missing_teeth[tooth.fdi]:
                teeth.append(
                    replace(
                        tooth,
                        label=0,
                        treatment=Treatment.IMPLANT if rng.random() < 0.6 else Treatment.PONTIC,
                    )
                )
        elif position == 8:
            if age != "child" and rng.random() < third_molar_probability:
                is_erupted = age == "adult" and rng.random() < 0.55
                teeth.append(tooth if is_erupted else _make_impacted(rng, tooth, is_immature=age == "teen"))
        elif position == 7 and has_late_second_molars and (age == "child" or get_jaw(tooth.fdi) is Jaw.UPPER):
            teeth.append(_make_unerupted(rng, tooth, rng.uniform(3, 9), completeness=rng.uniform(0.55, 0.9)))
        elif age == "child" and position in (3, 4, 5):
            teeth += [
                _create_primary_tooth(rng, tooth),
                _make_unerupted(rng, tooth, rng.uniform(10, 13), completeness=rng.uniform(0.5, 0.7)),
            ]
        elif position == 3 and rng.random() < 0.025:
            teeth.append(
                _make_unerupted(rng, tooth, rng.uniform(6, 12), completeness=1, tilt=rng.uniform(0, 40))
            )
        else:
            teeth.append(_sample_treatment(rng, tooth, treatment_probability))
    if rng.random() < 0.2 and missing < 24:
        teeth += [_create_supernumerary_tooth(rng, sockets) for _ in range(rng.integers(1, 3))]
    labels = iter(range(FIRST_UNNUMBERED, 256))
    teeth = [
        replace(entry, label=next(labels)) if entry.label == FIRST_UNNUMBERED else entry for entry in teeth
    ]
    return Dentition(arch, sockets, teeth, braces=rng.random() < (0.4 if age == "teen" else 0.08))


def _sample_shapes(rng: np.random.Generator, templates: Sequence[ToothTemplates]) -> dict[int, ToothShape]:
    """Sample 75% of the shapes from one template set; generate those that no template set has."""
    main_template = templates[int(rng.integers(len(templates)))] if templates else {}
    shapes = {}
    for jaw, numbers in PERMANENT_ARCH.items():
        for position in range(1, 9):
            all_shapes = [shape for template in templates for shape in template.get((jaw, position), [])]
            candidate_shapes = (
                main_template.get((jaw, position), all_shapes) if rng.random() < 0.75 else all_shapes
            )
            candidate_shapes = candidate_shapes or [generate_procedural_shape(jaw, position, rng)]
            for fdi in (numbers[8 - position], numbers[7 + position]):
                shapes[fdi] = candidate_shapes[int(rng.integers(len(candidate_shapes)))]
    return shapes


def _sample_missing_teeth(rng: np.random.Generator, count: int) -> dict[int, float]:
    """Return {FDI number: fraction of its gap closed by mesial drift}."""
    if count in (2, 4) and rng.random() < 0.3:  # Orthodontic extraction of the first premolars.
        return dict.fromkeys((14, 24, 34, 44)[:count], 0.95)
    numbers = [fdi for arch in PERMANENT_ARCH.values() for fdi in arch if fdi % 10 < 8]
    weights = np.array([(1, 1.2, 0.5, 1.5, 2, 3, 2)[fdi % 10 - 1] for fdi in numbers])
    missing_numbers = rng.choice(numbers, count, replace=False, p=weights / weights.sum())
    return {int(fdi): rng.uniform(0, 0.45) * (rng.random() < 0.4) for fdi in missing_numbers}


def _position_teeth(
    rng: np.random.Generator, arch: Arch, shapes: dict[int, ToothShape], missing_teeth: dict[int, float]
) -> list[SimulatedTooth]:
    size = rng.normal(1, 0.045) * np.array([1, rng.normal(1, 0.04), rng.normal(1, 0.05)])
    opening = rng.uniform(1, 12) if rng.random() < 0.35 else 0
    overbite, overjet, spee_depth = rng.uniform(-0.5, 4.5), rng.normal(3, 1.3), rng.uniform(0, 7)
    teeth = []
    for jaw, numbers in PERMANENT_ARCH.items():
        is_upper = jaw is Jaw.UPPER
        crowding = abs(rng.normal(0, 0.7)) + 0.2
        packing_factor = rng.uniform(0.97, 1.04) - 0.04 * crowding
        midline, flare = rng.normal(0, 0.9), rng.normal(0, 7)
        for side, quadrant in ((-1, numbers[7::-1]), (1, numbers[8:])):
            edge = midline + side * max(rng.normal(-0.2, 0.4), 0)
            for fdi in quadrant:
                scale = size * rng.normal(1, 0.025, 3)
                anterior_weight = np.exp(-((edge / 22) ** 2))
                t = (1.2 + (overjet - 1.2) * anterior_weight) if is_upper else 0
                stretch_factor = (
                    1 + t * arch.opening / arch.bend / np.cosh((abs(edge) + 3.5) / arch.bend) ** 2
                )
                arc_width = (
                    shapes[fdi].width
                    * scale[0]
                    * packing_factor
                    * (1 - missing_teeth.get(fdi, 0))
                    / stretch_factor
                )
                s, edge = edge + side * arc_width / 2, edge + side * arc_width
                z = spee_depth * (max(abs(s) - 25, 0) / 35) ** 2
                z += (
                    -0.8 - (overbite - 1) * anterior_weight
                    if is_upper
                    else 0.5 - opening * (1 - abs(s) / 130)
                )
                axes = np.zeros((3, 3))
                axes[:2, 0], axes[:2, 1], axes[2, 2] = (
                    -side * arch.compute_tangent(s),
                    arch.compute_normal(s),
                    (1, -1)[is_upper],
                )
                tooth = SimulatedTooth(
                    fdi, fdi, shapes[fdi], build_grid_affine([*arch.to_xy(s, t), z], axes * scale)
                )
                jitter = crowding * (0.5 + anterior_weight)
                rotation = rng.normal(
                    [-flare * anterior_weight, 0, 0], [3 + jitter, 2.5 + jitter, 2 + 7 * jitter]
                )
                rotation[1] += 50 * missing_teeth.get(fdi - 1, 0) * (missing_teeth.get(fdi - 1, 0) < 0.5)
                shift = rng.normal(0, [0.1, 0.2 + 0.7 * jitter, 0.3])
                teeth.append(replace(tooth, pose=tooth.perturb_pose(shift, rotation)))
    return teeth


def _sample_treatment(rng: np.random.Generator, tooth: SimulatedTooth, probability: float) -> SimulatedTooth:
    is_posterior = tooth.fdi % 10 > 3
    if rng.random() < probability * (1 if is_posterior else 0.4):
        return replace(
            tooth,
            treatment=(Treatment.FILLING, Treatment.FILLING, Treatment.CROWN, Treatment.ROOT_FILLING)[
                rng.integers(4)
            ],
        )
    return replace(tooth, decayed=is_posterior and rng.random() < 0.17)


def _make_unerupted(
    rng: np.random.Generator,
    tooth: SimulatedTooth,
    depth: float,
    *,
    completeness: float,
    tilt: float = 0,
    distal_shift: float = 0,
) -> SimulatedTooth:
    pose = tooth.perturb_pose([-distal_shift, 0, 0] - depth * tooth.shape.axis, rng.normal([0, tilt, 0], 6))
    return replace(tooth, pose=pose, erupted=False, completeness=completeness)


def _make_impacted(rng: np.random.Generator, tooth: SimulatedTooth, *, is_immature: bool) -> SimulatedTooth:
    completeness = rng.uniform(0.42, 0.8) if is_immature else rng.uniform(0.85, 1.1)
    if get_jaw(tooth.fdi) is Jaw.UPPER:
        depth = rng.uniform(4, 15)
        return _make_unerupted(
            rng,
            tooth,
            depth,
            completeness=completeness,
            tilt=rng.uniform(-30, 20),
            distal_shift=-0.15 * depth,
        )
    return _make_unerupted(
        rng, tooth, rng.uniform(1, 6), completeness=completeness, tilt=rng.uniform(-10, 75), distal_shift=0.5
    )


def _create_primary_tooth(rng: np.random.Generator, tooth: SimulatedTooth) -> SimulatedTooth:
    """Return the primary predecessor of `tooth`, with a lower crown and shorter roots."""
    is_molar = tooth.fdi % 10 > 3
    shape = generate_procedural_shape(get_jaw(tooth.fdi), 6, rng) if is_molar else tooth.shape
    width = tooth.shape.width / shape.width
    pose = tooth.pose @ build_grid_affine([0, 0, 0], np.array([width, 0.8, 0.72]))
    return SimulatedTooth(
        tooth.fdi, FIRST_UNNUMBERED, shape, pose, completeness=rng.uniform(0.55, 0.75), is_primary=True
    )


def _create_supernumerary_tooth(rng: np.random.Generator, sockets: list[SimulatedTooth]) -> SimulatedTooth:
    """Return a supernumerary tooth lingual to a lower premolar or an upper central incisor."""
    fdi = rng.choice([34, 35, 44, 45, 11, 21])
    adjacent_tooth = next(tooth for tooth in sockets if tooth.fdi == fdi)
    pose = adjacent_tooth.perturb_pose(rng.uniform([-4, -8.5, -10], [4, -6.5, -3]), rng.normal(0, 14, 3))
    pose = pose @ build_grid_affine([0, 0, 0], rng.uniform(0.7, 0.95))
    return replace(
        adjacent_tooth, label=FIRST_UNNUMBERED, pose=pose, erupted=False, completeness=rng.uniform(0.5, 1)
    )
