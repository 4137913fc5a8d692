"""Post-processing of ROI logits into one connected component per tooth."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from dentpipe.imaging.resample import crop_volume
from dentpipe.imaging.volume import Volume

MIN_MERGED_VOLUME_MM3 = 450
CORE_DEPTHS_MM = (1.5, 1.9)
MIN_CORE_VOLUME_MM3 = 20
"""No root has a core of this volume at `CORE_DEPTHS_MM`, so two cores indicate two merged teeth."""
MIN_IMPLANT_INTENSITY = 2.1
"""Normalized intensity of an implant screw. Dentine is 1, and a root filling is below 1.7."""


def extract_components(logits: Volume, image: np.ndarray) -> list[Volume]:
    """Return one logit volume per tooth, sorted from the most coronal (highest on the last axis)."""
    component = keep_largest_component(logits.voxels > 0)
    if not component.any():
        return []
    box = tuple(
        slice(max(axis_slice.start - 3, 0), axis_slice.stop + 3)
        for axis_slice in ndimage.find_objects(component.view(np.uint8))[0]
    )
    cropped_logits = crop_volume(logits, box)
    teeth = _split_merged_teeth(ndimage.binary_fill_holes(component[box]), cropped_logits.spacing)
    teeth = [tooth for tooth in teeth if not _is_implant(tooth, image[box])]
    teeth.sort(key=lambda tooth: -tooth.nonzero()[2].max())
    return [
        Volume(
            np.abs(cropped_logits.voxels) * np.where(tooth, 1, -1).astype(np.float32), cropped_logits.affine
        )
        for tooth in teeth
    ]


def keep_largest_component(mask: np.ndarray) -> np.ndarray:
    components, component_count = ndimage.label(mask, np.ones((3, 3, 3)))
    return components == np.bincount(components[mask]).argmax() if component_count > 1 else mask


def _split_merged_teeth(component: np.ndarray, spacing: np.ndarray) -> list[np.ndarray]:
    if component.sum() * spacing.prod() < MIN_MERGED_VOLUME_MM3:
        return [component]
    depth = ndimage.distance_transform_edt(component, spacing)
    for min_depth in CORE_DEPTHS_MM:
        cores, _ = ndimage.label(depth > min_depth)
        core_labels = np.flatnonzero(np.bincount(cores[cores > 0]) * spacing.prod() >= MIN_CORE_VOLUME_MM3)
        if len(core_labels) > 1:
            basins = watershed(-depth, cores * np.isin(cores, core_labels), mask=component)
            return [basins == core_label for core_label in core_labels]
    return [component]


def _is_implant(mask: np.ndarray, image: np.ndarray) -> bool:
    heights = mask.nonzero()[2]
    return bool(np.median(image[mask][heights <= np.percentile(heights, 40)]) > MIN_IMPLANT_INTENSITY)
