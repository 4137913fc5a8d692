"""Training examples for the caries network, at its working scale."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dentpipe.tasks.caries.lesions import iter_regions
from dentpipe.teeth.crop import CropTransform
from dentpipe.teeth.result import View

REFERENCE_AREA = 250
"""Lesions of this many working pixels have weight 1; smaller ones weigh more, larger ones less."""
MIN_LESION_WEIGHT, MAX_LESION_WEIGHT = 0.5, 3.0
BOX_CORE_FRACTION = 0.55
"""The diameter of the ellipse that counts as lesion in a box, as a fraction of the box's sides."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CariesExample:
    """Maps have the shape of `image`. Points are (n, 2) arrays of x, y."""

    image: np.ndarray
    view: View
    target: np.ndarray
    """The fraction of each pixel that is lesion."""
    loss_weights: np.ndarray
    """0 where caries is unknown."""
    auxiliary_bits: np.ndarray
    """int16; bit i is set on auxiliary class i."""
    known_bits: int
    """Bit i is set if auxiliary class i is labelled in this image."""
    lesion_points: np.ndarray
    auxiliary_points: dict[int, np.ndarray]
    sampling_weight: float = 1


def build_example(
    image: np.ndarray,
    view: View,
    crop: CropTransform,
    lesions: np.ndarray | None,
    *,
    lesion_boxes: Sequence[np.ndarray] = (),
    auxiliary_masks: Mapping[int, np.ndarray] = {},
    background_weight: float = 1,
    sampling_weight: float = 1,
) -> CariesExample:
    """Crop `image` and its boolean masks. `lesions` is None if caries is not labelled.

    A box (x0, y0, x1, y1) supervises weakly: its core is lesion, and the rest of it is unknown.
    `background_weight` is below 1 for a source that leaves lesions unlabelled.
    """
    mask = np.zeros(image.shape, np.uint8) if lesions is None else lesions.astype(np.uint8)
    unknown_mask = np.full(image.shape, lesions is None, np.uint8)
    for box in lesion_boxes:
        x0, y0, x1, y1 = box.astype(int).tolist()
        cv2.rectangle(unknown_mask, (x0, y0), (x1, y1), 1, cv2.FILLED)
        axes = BOX_CORE_FRACTION * (x1 - x0), BOX_CORE_FRACTION * (y1 - y0)
        cv2.ellipse(mask, (((x0 + x1) / 2, (y0 + y1) / 2), axes, 0), 1, cv2.FILLED)
    target = crop.crop_image(mask).clip(0, 1)
    regions = list(iter_regions(target > 0.3))
    lesion_weights = np.zeros_like(target)
    for pixels in regions:
        lesion_weights[pixels] = np.sqrt(REFERENCE_AREA / len(pixels[0]))
    lesion_weights = cv2.dilate(lesion_weights, np.ones((5, 5), np.uint8))
    loss_weights = np.where(
        lesion_weights > 0, lesion_weights.clip(MIN_LESION_WEIGHT, MAX_LESION_WEIGHT), background_weight
    )
    loss_weights[(crop.crop_labels(unknown_mask) > 0) & (target < 0.5)] = 0
    auxiliary_crops = {
        index: crop.crop_labels(mask.view(np.uint8)) for index, mask in auxiliary_masks.items()
    }
    return CariesExample(
        image=crop.crop_image(image).clip(0, 1),
        view=view,
        target=target,
        loss_weights=loss_weights,
        auxiliary_bits=sum(
            (mask.astype(np.int16) << index for index, mask in auxiliary_crops.items()),
            np.zeros(target.shape, np.int16),
        ),
        known_bits=sum(1 << index for index in auxiliary_crops),
        lesion_points=_compute_centroids(regions),
        auxiliary_points={
            index: _compute_centroids(iter_regions(mask))
            for index, mask in auxiliary_crops.items()
            if mask.any()
        },
        sampling_weight=sampling_weight,
    )


def _compute_centroids(regions: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return np.array([(columns.mean(), rows.mean()) for rows, columns in regions]).reshape(-1, 2)
