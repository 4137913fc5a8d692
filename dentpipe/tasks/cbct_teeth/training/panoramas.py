"""Training examples for the 2D networks, projected from 3D labels."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.resample import VoxelSlices, build_grid_affine, crop_volume, get_bounding_slices
from dentpipe.imaging.volume import Volume
from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.teeth.fdi import Jaw
from dentpipe.training.annotations import AnnotatedImage

PARTIAL_VIEW_PROBABILITY = 0.3
MIN_MASK_AREA = 60
"""In pixels; a smaller fragment at the edge of the field of view is background."""


def build_annotated_panoramas(
    model: CbctTeethModel, cases: Iterable[CbctCase], seed: int | Sequence[int] = 0
) -> list[AnnotatedImage]:
    """Return the panoramas that `model` reconstructs, annotated with the ground-truth masks.

    Each case is randomly rotated and sometimes cropped, so a repeated case yields new examples.
    """
    rng = np.random.default_rng(seed)
    examples = []
    for case in cases:
        if not case.teeth:
            continue
        box = (
            _sample_partial_view(case, rng)
            if rng.random() < PARTIAL_VIEW_PROBABILITY
            else tuple(map(slice, [0] * 3, case.scan.voxels.shape, strict=True))
        )
        tilt = build_grid_affine([0, 0, 0], Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix())
        scan, labels = (
            Volume(volume.voxels, tilt @ volume.affine)
            for volume in (crop_volume(case.scan, box), crop_volume(case.labels, box))
        )
        try:
            panoramas = model.compute_panoramas(scan, trust_orientation=True)
        except UnusableScanError:
            continue
        visible_teeth = {tooth.label: tooth for tooth in CbctCase(scan, labels).teeth}
        for jaw in Jaw:
            teeth = [
                visible_teeth[tooth.label]
                for tooth in case.list_jaw_teeth(jaw)
                if tooth.label in visible_teeth
            ]
            masks = {tooth.label: panoramas.troughs[jaw].project_points(tooth.points) for tooth in teeth}
            masks = {label: mask for label, mask in masks.items() if mask.sum() >= MIN_MASK_AREA}
            if masks:
                examples.append(AnnotatedImage.from_masks(panoramas.build_network_input(jaw), masks))
    return examples


def _sample_partial_view(case: CbctCase, rng: np.random.Generator) -> VoxelSlices:
    center = 0.75 * case.teeth[rng.integers(len(case.teeth))].center + 0.25 * case.center
    half_size = rng.uniform([20, 20, 16], [40, 40, 35])
    return get_bounding_slices(case.scan, np.array([center - half_size, center + half_size]))
