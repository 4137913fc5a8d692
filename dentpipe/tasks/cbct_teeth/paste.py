"""Resampling of tooth masks to the grid of the scan, and per-tooth measurements."""

import numpy as np

from dentpipe.imaging.resample import VoxelSlices, crop_volume, get_bounding_slices, resample_volume
from dentpipe.imaging.threads import map_in_threads
from dentpipe.imaging.volume import Volume
from dentpipe.tasks.cbct_teeth.candidates import ToothCandidate
from dentpipe.tasks.cbct_teeth.classification import ToothClassification, measure_length
from dentpipe.tasks.cbct_teeth.components import keep_largest_component
from dentpipe.teeth.fdi import FIRST_UNNUMBERED
from dentpipe.teeth.intensity import IntensityNormalizer
from dentpipe.teeth.result import CbctTooth

METAL_MM3 = {2.7: 1.5, 2.3: 20}
"""Intensity threshold -> minimum volume that indicates metal. Sharpened enamel reaches 2.5."""


def paste_teeth(
    scan: Volume, normalizer: IntensityNormalizer, teeth: list[tuple[ToothCandidate, ToothClassification]]
) -> tuple[Volume, list[CbctTooth]]:
    """Return the label volume and the measured teeth. Each label is one connected component."""
    mask = Volume(np.zeros(scan.voxels.shape, np.uint8), scan.affine)  # Zero pages are allocated lazily.
    if not teeth:
        return mask, []
    margin = int(np.ceil(0.5 / scan.spacing.min()))
    outer_box = get_bounding_slices(
        scan, np.concatenate([candidate.points for candidate, _ in teeth]), margin
    )
    image = crop_volume(scan, outer_box)
    boxes = [get_bounding_slices(image, candidate.points, margin) for candidate, _ in teeth]
    unused_labels = iter(range(FIRST_UNNUMBERED, 256))
    values = [classification.fdi or next(unused_labels) for _, classification in teeth]
    labels = _select_most_confident(image, [candidate for candidate, _ in teeth], boxes, values)

    def finalize_tooth(index: int) -> CbctTooth | None:
        component = keep_largest_component(labels[boxes[index]] == values[index])
        mask.voxels[outer_box][boxes[index]][component] = values[index]
        return (
            _measure_tooth(
                crop_volume(image, boxes[index]), normalizer, component, values[index], teeth[index][1]
            )
            if component.any()
            else None
        )

    return mask, list(filter(None, map_in_threads(finalize_tooth, np.argsort(values).tolist())))


def _select_most_confident(
    image: Volume, candidates: list[ToothCandidate], boxes: list[VoxelSlices], values: list[int]
) -> np.ndarray:
    """Label each voxel of `image` with the value of the candidate that has the highest logit."""
    confidences = map_in_threads(
        lambda index: _resample_confidence(candidates[index], crop_volume(image, boxes[index])),
        range(len(boxes)),
    )
    labels, max_confidence = np.zeros(image.voxels.shape, np.uint8), np.zeros(image.voxels.shape, np.uint8)
    for value, box, confidence in zip(values, boxes, confidences, strict=True):
        labels[box][confidence > max_confidence[box]] = value
        np.maximum(max_confidence[box], confidence, out=max_confidence[box])
    return labels


def _resample_confidence(candidate: ToothCandidate, image: Volume) -> np.ndarray:
    """Return the candidate's logits as uint8 on the grid of `image`; 0 outside its mask."""
    if not image.voxels.size:
        return np.zeros(image.voxels.shape, np.uint8)
    logits = resample_volume(candidate.logits, image.affine, image.voxels.shape, fill=-8).voxels
    return np.clip(np.ceil(logits * 16), 0, 255).astype(np.uint8)


def _measure_tooth(
    image: Volume,
    normalizer: IntensityNormalizer,
    mask: np.ndarray,
    label: int,
    classification: ToothClassification,
) -> CbctTooth:
    voxel_mm3 = abs(float(np.linalg.det(image.affine)))
    points = image.to_patient(np.argwhere(mask))
    x, y, z = points.mean(0).round(2).tolist()
    values = normalizer.normalize_values(image.voxels[mask].astype(np.float32))
    return CbctTooth(
        label=label,
        fdi=classification.fdi,
        type=classification.type,
        confidence=round(classification.confidence, 3),
        centroid_mm=(x, y, z),
        volume_mm3=round(len(points) * voxel_mm3, 1),
        length_mm=round(measure_length(points), 1),
        metal=any(
            (values > threshold).sum() * voxel_mm3 >= min_volume
            for threshold, min_volume in METAL_MM3.items()
        ),
    )
