"""Steps 3 and 4: the loose and tight region of interest (ROI) of a tooth, and its 3D segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dentpipe.imaging.resample import build_centered_affine, get_grid_lines
from dentpipe.imaging.threads import map_in_threads
from dentpipe.imaging.volume import Volume
from dentpipe.networks import runtime
from dentpipe.networks.unet import UNet
from dentpipe.tasks.cbct_teeth.components import extract_components
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.intensity import IntensityNormalizer, clip_intensity
from dentpipe.teeth.trough import PANORAMA_SIZE, PIXEL_MM, Trough

ROI_SHAPE = (48, 48, 80)
ROI_SPACING_MM = np.array([0.4, 0.5, 0.4])
"""Along the arch, normal to it and coronal. It is increased by up to 50% for a large tooth."""
BATCH_SIZE = 4
LOOSE, TIGHT = 1, 2
"""Input channel indices; channel 0 is the image."""


class RoiSegmenter(UNet):
    def __init__(self) -> None:
        super().__init__(3, 3, 1, (32, 64, 96, 128))


@dataclass(frozen=True, eq=False)
class Roi:
    trough: Trough
    panorama_mask: np.ndarray
    depth: float
    """The buccal offset of the tooth center from the arch, in millimetres."""

    @cached_property
    def affine(self) -> np.ndarray:
        """The ROI grid: aligned with the arch, with the last axis pointing coronally in both jaws."""
        x, y, width, height = cv2.boundingRect(self.panorama_mask.astype(np.uint8))
        s, z = self.trough.from_pixels(np.array(x + width / 2), np.array(y + height / 2))
        axes = np.diag([1.0, 1, -1 if self.trough.jaw is Jaw.UPPER else 1])
        axes[:2, 0], axes[:2, 1] = self.trough.arch.compute_tangent(s), self.trough.arch.compute_normal(s)
        min_spacing = (np.array([width * 0.9, 0, height]) * PIXEL_MM + 3) / ROI_SHAPE
        axis_steps = (
            self.trough.frame[:3, :3] @ axes * np.clip(min_spacing, ROI_SPACING_MM, 1.5 * ROI_SPACING_MM)
        )
        return build_centered_affine(self.trough.to_patient(s, self.depth, float(z)), axis_steps, ROI_SHAPE)

    def compute_region_masks(self) -> np.ndarray:
        """Back-project the box (loose) and the mask (tight) along the rays into (2, *ROI_SHAPE)."""
        plane_points, axis_offsets = get_grid_lines(self.affine, ROI_SHAPE)
        s, z = (
            self.trough.to_arch_coordinates(plane_points),
            self.trough.to_arch_coordinates(plane_points[0, 0] + axis_offsets),
        )
        x, y = self.trough.to_pixels(s[..., 0], z[..., 2])
        columns, rows = (
            np.clip(pixel, 0, size - 1).astype(int) for pixel, size in zip((x, y), PANORAMA_SIZE, strict=True)
        )
        box = np.outer(self.panorama_mask.any(1), self.panorama_mask.any(0))
        return np.stack([mask[rows].T[columns] for mask in (box, self.panorama_mask)]).astype(np.float32)


def segment_rois(
    segmenter: RoiSegmenter, scan: Volume, normalizer: IntensityNormalizer, rois: Sequence[Roi]
) -> list[list[Volume]]:
    """Return, for each ROI, the logits of every tooth in it; the target tooth is first."""
    inputs = map_in_threads(
        lambda roi: np.stack(
            [
                clip_intensity(normalizer.resample_normalized(scan, roi.affine, ROI_SHAPE).voxels),
                *roi.compute_region_masks(),
            ]
        ),
        rois,
    )
    batches = (np.stack(inputs[start : start + BATCH_SIZE]) for start in range(0, len(rois), BATCH_SIZE))
    logits = [logit for batch in batches for logit in _predict_logits(segmenter, batch)]
    return map_in_threads(
        lambda index: extract_components(Volume(logits[index], rois[index].affine), inputs[index][0]),
        range(len(rois)),
    )


def _predict_logits(segmenter: RoiSegmenter, batch: np.ndarray) -> np.ndarray:
    """Duplicate a single float32 sample: torch selects a 4x slower convolution for batch size 1."""
    copy_count = 2 if len(batch) == 1 and not runtime.has_bfloat16() else 1
    return runtime.run_inference(segmenter, batch.repeat(copy_count, 0))[::copy_count, 0].numpy()
