"""A simulated patient: a CBCT scan with exact labels, and a panoramic X-ray of the same dentition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from dentpipe.imaging.resample import VoxelSlices, build_grid_affine, crop_volume
from dentpipe.imaging.volume import Volume
from dentpipe.simulation.dentition import Dentition, sample_dentition
from dentpipe.simulation.fields import AFFINE, SHAPE
from dentpipe.simulation.panoramic import SimulatedPanoramic, project_panoramic
from dentpipe.simulation.scanner import Scanner
from dentpipe.simulation.shapes import ToothTemplates
from dentpipe.simulation.teeth import Phantom, render_phantom

TILT_DEGREES = 6
"""The standard deviation of the head's tilt about each axis."""


@dataclass(frozen=True, eq=False)
class SimulatedPatient:
    seed: int
    dentition: Dentition
    phantom: Phantom
    scan: Volume
    labels: Volume
    """FDI numbers, and FIRST_UNNUMBERED and above for primary and supernumerary teeth."""
    mouth_center: np.ndarray
    """In LPS coordinates."""

    def render_panoramic(self) -> SimulatedPanoramic:
        return project_panoramic(np.random.default_rng([self.seed, 2]), self.phantom, self.dentition)


def simulate_patient(
    seed: int,
    *,
    templates: Sequence[ToothTemplates] = (),
    scanner: int = 0,
    missing: int | None = None,
    host: Volume | None = None,
) -> SimulatedPatient:
    """Simulate a patient, deterministically for the given arguments.

    Tooth shapes come from `templates` (see `read_tooth_templates`), or are procedural if it is empty.
    `missing` is the number of absent teeth, third molars excluded. `host` is a real edentulous head in the
    coordinates of `Dentition`, normalized to 0 for soft tissue and about 1 for dense bone.
    """
    rng = np.random.default_rng(seed)
    dentition = sample_dentition(rng, templates, missing)
    phantom = render_phantom(rng, dentition, host)
    intensities = Scanner.from_seed(scanner).scan_phantom(rng, phantom)
    tilt = Rotation.from_euler("xyz", rng.normal(0, TILT_DEGREES, 3), degrees=True).as_matrix()
    affine, field_of_view = build_grid_affine([0, 0, 0], tilt) @ AFFINE, _sample_field_of_view(rng)
    scan, labels = (
        _transpose_to_zyx(crop_volume(Volume(voxels, affine), field_of_view))
        for voxels in (intensities, phantom.labels)
    )
    return SimulatedPatient(seed, dentition, phantom, scan, labels, tilt @ [0, 22, 0])


def _sample_field_of_view(rng: np.random.Generator) -> VoxelSlices:
    """Return a random box between about 80 x 80 x 65 mm and the full grid."""
    low, high = rng.integers(0, [28, 12, 28]), SHAPE - rng.integers(0, [28, 28, 24])
    return tuple(map(slice, low, high, strict=True))


def _transpose_to_zyx(volume: Volume) -> Volume:
    return Volume(np.ascontiguousarray(volume.voxels.T), volume.affine[:, [2, 1, 0, 3]])
