"""Tooth removal by inpainting, to augment real scans with missing teeth."""

from collections.abc import Collection

import numpy as np
from scipy import ndimage

from dentpipe.imaging.resample import blur_volume, crop_volume, get_bounding_slices
from dentpipe.imaging.volume import Volume
from dentpipe.simulation.fields import sample_noise
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase

CROP_MARGIN_MM = 16
SOCKET_MM = 0.9
"""The margin removed with a tooth: the periodontal ligament and the lamina dura."""


def inpaint_teeth(case: CbctCase, removed_numbers: Collection[int], rng: np.random.Generator) -> CbctCase:
    """Crop `case` to the jaws and inpaint the teeth in `removed_numbers` from the surrounding tissue."""
    centers = np.array([tooth.center for tooth in case.teeth])
    box = get_bounding_slices(case.scan, np.concatenate([centers - CROP_MARGIN_MM, centers + CROP_MARGIN_MM]))
    scan, labels = (
        Volume(volume.voxels.copy(), volume.affine)
        for volume in (crop_volume(case.scan, box), crop_volume(case.labels, box))
    )
    voxel_mm, normalizer = float(scan.spacing.mean()), case.normalizer
    for tooth in (tooth for tooth in case.teeth if tooth.label in removed_numbers):
        tooth_box = get_bounding_slices(scan, tooth.points, margin=round(4 / voxel_mm))
        values, tooth_labels = scan.voxels[tooth_box], labels.voxels[tooth_box]
        distance = ndimage.distance_transform_edt(tooth_labels != tooth.label, scan.spacing)
        source_mask = ((distance > SOCKET_MM) & (tooth_labels == 0)).astype(np.float32)
        tissue_values = np.clip(normalizer.normalize_values(values), -0.1, 0.7).astype(np.float32)
        fill_values = blur_volume(tissue_values * source_mask, 2 / voxel_mm) / (
            blur_volume(source_mask, 2 / voxel_mm) + 1e-6
        )
        fill_values += sample_noise(rng, tooth_labels.shape, 0.8 / voxel_mm) * (
            0.03 + rng.uniform(0.1, 0.3) * fill_values
        )
        tooth_labels[tooth_labels == tooth.label] = 0
        alpha = np.clip(2 - 2 * distance / SOCKET_MM + 0.5, 0, 1) * (tooth_labels == 0)
        values[:] = values + alpha * (
            normalizer.soft_tissue + fill_values * (normalizer.dentine - normalizer.soft_tissue) - values
        )
    return CbctCase(scan, labels, case.center)
