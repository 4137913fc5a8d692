"""Steps 2 to 4 for one jaw: from the panorama to one unnumbered 3D mask per tooth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from dentpipe.imaging.volume import Volume
from dentpipe.tasks.cbct_teeth.coarse import COARSE_SPACING, Channel
from dentpipe.tasks.cbct_teeth.panorama import Panoramas
from dentpipe.tasks.cbct_teeth.roi import Roi
from dentpipe.teeth.detector import Detections, Detector, detect_teeth
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.segmenter import Segmenter, paste_masks, segment_teeth
from dentpipe.teeth.trough import PANORAMA_SIZE, RAY_DEPTHS_MM

MIN_TOOTH_VOLUME_MM3 = 60
MIN_OCCLUDED_CORE_MM3 = 25
DUPLICATE_OVERLAP_FRACTION = 0.4
"""A mask is a duplicate if this fraction of it overlaps masks of higher confidence."""
MIN_COARSE_OVERLAP_FRACTION = 0.3
"""The fraction of a mask that the coarse segmentation must assign to the same jaw."""
PLACEHOLDER_DETECTION = Detections(
    np.zeros((1, 4)), np.array([0.6]), np.full((1, 4), 1 / 4), np.full((1, 32), 1 / 32), np.zeros(1)
)
"""For a tooth found only in 3D: uniform type and number probabilities."""

RoiSegmentFunction = Callable[[Sequence[Roi]], list[list[Volume]]]


@dataclass(frozen=True, eq=False)
class ToothCandidate:
    logits: Volume
    detection: Detections
    """Contains exactly one detection."""

    @cached_property
    def points(self) -> np.ndarray:
        return self.logits.to_patient(np.argwhere(self.logits.voxels > 0))

    @property
    def volume_mm3(self) -> float:
        return len(self.points) * float(self.logits.spacing.prod())


def find_candidates(
    detector: Detector,
    segmenter: Segmenter,
    segment_function: RoiSegmentFunction,
    panoramas: Panoramas,
    jaw: Jaw,
) -> list[ToothCandidate]:
    jaw_probabilities = panoramas.segmentation.get_jaw_channel(jaw)
    if not (jaw_probabilities.voxels > 0.5).any():
        return []
    candidates: list[ToothCandidate] = []

    def add_proposals(proposals: list[tuple[Roi, Detections]]) -> None:
        segmentations = _segment_and_recenter(segment_function, [roi for roi, _ in proposals])
        primary_candidates = [
            ToothCandidate(teeth[0], detection)
            for teeth, (_, detection) in zip(segmentations, proposals, strict=True)
            if teeth
        ]
        for candidate in primary_candidates + [
            ToothCandidate(extra_tooth, PLACEHOLDER_DETECTION)
            for teeth in segmentations
            for extra_tooth in teeth[1:]
        ]:
            if _is_new_tooth(candidate, candidates, jaw_probabilities):
                candidates.append(candidate)

    add_proposals(_propose_detected_rois(detector, segmenter, panoramas, jaw))
    add_proposals(_propose_occluded_rois(panoramas, jaw, candidates))
    return candidates


def _segment_and_recenter(segment_function: RoiSegmentFunction, rois: list[Roi]) -> list[list[Volume]]:
    """Segment `rois`. An ROI with two teeth is centered on the first tooth and segmented again."""
    segmentations = segment_function(rois)
    for roi, teeth in zip(rois, segmentations, strict=True):
        if len(teeth) > 1:
            points = teeth[0].to_patient(np.argwhere(teeth[0].voxels > 0)[::7])
            (recentered_teeth,) = segment_function(
                [replace(roi, depth=roi.trough.compute_mean_depth(points))]
            )
            teeth[:1] = recentered_teeth[:1] or teeth[:1]
    return segmentations


def _propose_detected_rois(
    detector: Detector, segmenter: Segmenter, panoramas: Panoramas, jaw: Jaw
) -> list[tuple[Roi, Detections]]:
    """Return the ROI of each detection in the panorama, in order of decreasing confidence."""
    image = panoramas.build_network_input(jaw)
    teeth = panoramas.sample_teeth_along_rays(jaw)
    detections = detect_teeth(detector, image)
    logits = segment_teeth(segmenter, image, detections.boxes)
    proposals = []
    for index in np.argsort(-detections.confidence)[:, None]:
        mask = paste_masks(logits[index], detections.boxes[index], [1], PANORAMA_SIZE[::-1]) > 0
        depth_profile = np.einsum("sdz,zs->d", teeth, mask)
        if depth_profile.sum() > 1:
            roi = Roi(panoramas.troughs[jaw], mask, float(np.average(RAY_DEPTHS_MM, weights=depth_profile)))
            proposals.append((roi, detections[index]))
    return proposals


def _propose_occluded_rois(
    panoramas: Panoramas, jaw: Jaw, candidates: list[ToothCandidate]
) -> list[tuple[Roi, Detections]]:
    """Return ROIs for tooth cores outside all `candidates`: mostly teeth occluded in the panorama."""
    trough, teeth = panoramas.troughs[jaw], panoramas.segmentation.get_jaw_channel(jaw)
    points = panoramas.segmentation.get_tooth_points(jaw)
    uncovered_mask = teeth.voxels > 0.5
    for candidate in candidates:
        uncovered_mask[teeth.voxels > 0.5] &= ~_is_above_threshold(candidate.logits, points, threshold=-1)
    cores, _ = ndimage.label(uncovered_mask & (panoramas.segmentation.probabilities[Channel.CORE] > 0.5))
    core_volumes = np.bincount(cores[cores > 0]) * COARSE_SPACING**3
    proposals = []
    for core_label in np.flatnonzero(core_volumes > MIN_OCCLUDED_CORE_MM3):
        voxels = teeth.to_patient(
            np.argwhere(ndimage.binary_dilation(cores == core_label, iterations=3, mask=uncovered_mask))
        )
        mask = trough.project_points(voxels)
        if mask.any():
            proposals.append((Roi(trough, mask, trough.compute_mean_depth(voxels)), PLACEHOLDER_DETECTION))
    return proposals


def _is_new_tooth(candidate: ToothCandidate, others: list[ToothCandidate], jaw_probabilities: Volume) -> bool:
    points = candidate.points[::7]
    is_overlapping = np.any(
        [_is_above_threshold(other_tooth.logits, points) for other_tooth in others], axis=0
    )
    return bool(
        candidate.volume_mm3 >= MIN_TOOTH_VOLUME_MM3
        and _is_above_threshold(jaw_probabilities, points, threshold=0.3).mean()
        >= MIN_COARSE_OVERLAP_FRACTION
        and is_overlapping.mean() < DUPLICATE_OVERLAP_FRACTION
    )


def _is_above_threshold(volume: Volume, points: np.ndarray, threshold: float = 0) -> np.ndarray:
    return (
        ndimage.map_coordinates(volume.voxels, volume.to_index(points).T, order=0, cval=-np.inf) > threshold
    )
