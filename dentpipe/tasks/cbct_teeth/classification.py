"""FDI numbering of the tooth candidates of one jaw. Uncertain and primary teeth stay unnumbered."""

from dataclasses import dataclass

import numpy as np

from dentpipe.tasks.cbct_teeth.candidates import ToothCandidate
from dentpipe.tasks.cbct_teeth.coarse import Channel
from dentpipe.tasks.cbct_teeth.panorama import Panoramas
from dentpipe.teeth.fdi import Jaw, ToothType, get_tooth_type
from dentpipe.teeth.numbering import CROWN_WIDTHS_MM, number_arch

STRICT_PRIMARY_LIMITS_MM = 14, 6
"""A tooth anterior to the molars is primary below these limits: length, distance to a successor."""
RELAXED_PRIMARY_LIMITS_MM = 18.5, 8
"""Used instead if at least two teeth of the jaw meet the strict limits."""
MAX_PRIMARY_ARC_LENGTH_MM = 40
MIDLINE_ERROR_MM = 5

PRIMARY_NOTE = "Primary teeth seem to be present. They are outside the model and have no number."
SIDE_NOTE = "Too little of the arch is in view to tell left from right, so its teeth have no number."


@dataclass(frozen=True)
class ToothClassification:
    fdi: int | None
    type: ToothType
    confidence: float


def classify_candidates(
    candidates: list[ToothCandidate], panoramas: Panoramas, jaw: Jaw
) -> tuple[list[ToothClassification], list[str]]:
    """Return one classification per candidate, and notes for the user."""
    if not candidates:
        return [], []
    trough = panoramas.troughs[jaw]
    teeth = [
        trough.to_arch_coordinates(candidate.points[::5]) * [1, 1, -1 if jaw is Jaw.UPPER else 1]
        for candidate in candidates
    ]
    crown_centers = np.array([tooth[tooth[:, 2] >= np.median(tooth[:, 2])].mean(0) for tooth in teeth])
    # Correct the arc length: the crowns lie on a wider curve than the arch through the tooth centers.
    s, is_anterior = crown_centers[:, 0], np.abs(crown_centers[:, 0]) < 25
    arc_lengths = s + (np.median(crown_centers[is_anterior, 1]) if is_anterior.any() else 0) * (
        trough.arch.compute_heading(s) - trough.arch.yaw
    )
    presence = np.array([candidate.detection.confidence[0] for candidate in candidates])
    log_probabilities = np.concatenate(
        [
            candidate.detection.compute_type_log_probabilities()
            + candidate.detection.compute_number_log_probabilities(jaw)
            for candidate in candidates
        ]
    )

    is_primary = _detect_primary_teeth(candidates, crown_centers)
    is_side_known = _is_laterality_known(panoramas)
    indices = np.flatnonzero(~is_primary & is_side_known)
    numbering = number_arch(
        arc_lengths[indices],
        (0.5 * log_probabilities + _compute_position_log_likelihood(arc_lengths, jaw))[indices],
        jaw,
        presence=np.sqrt(presence[indices]).clip(0.95),
        spacing_mm=1,
        heights_mm=crown_centers[indices, 2],
    )
    results = [
        ToothClassification(None, list(ToothType)[candidate.detection.types.argmax()], float(probability))
        for candidate, probability in zip(candidates, presence, strict=True)
    ]
    for index, fdi, confidence in zip(indices, numbering.numbers, numbering.confidence, strict=True):
        if fdi:
            results[index] = ToothClassification(
                fdi, get_tooth_type(fdi), float(confidence * presence[index])
            )
    return results, [PRIMARY_NOTE] * bool(is_primary.any()) + [SIDE_NOTE] * (not is_side_known)


def measure_length(points: np.ndarray) -> float:
    """Return the extent of `points` (n, 3) along their principal axis."""
    return float(np.ptp(points @ np.linalg.eigh(np.cov(points.T, bias=True))[1][:, -1]))


def _compute_position_log_likelihood(arc_lengths: np.ndarray, jaw: Jaw) -> np.ndarray:
    """Return the (n, 16) log-likelihood of each arc length under each FDI number."""
    widths = np.array(CROWN_WIDTHS_MM[jaw])
    quadrant_positions = widths.cumsum() - widths / 2
    expected_positions = np.concatenate([-quadrant_positions[::-1], quadrant_positions])
    return -np.log1p(
        ((arc_lengths[:, None] - expected_positions) / (MIDLINE_ERROR_MM + 0.06 * np.abs(expected_positions)))
        ** 2
    )


def _detect_primary_teeth(candidates: list[ToothCandidate], crowns: np.ndarray) -> np.ndarray:
    ds, dt, dz = (crowns[:, None] - crowns).transpose(2, 0, 1)
    distances = np.where(dz > 6, np.hypot(ds, dt), np.inf).min(1)
    measures = np.column_stack([[measure_length(candidate.points) for candidate in candidates], distances])
    is_anterior = np.abs(crowns[:, 0]) < MAX_PRIMARY_ARC_LENGTH_MM
    meets_strict, meets_relaxed = (
        is_anterior & (measures < limits).all(1)
        for limits in (STRICT_PRIMARY_LIMITS_MM, RELAXED_PRIMARY_LIMITS_MM)
    )
    return meets_relaxed if meets_strict.sum() > 1 else meets_strict


def _is_laterality_known(panoramas: Panoramas) -> bool:
    """Return whether the fitted arches and the coarse segmentation agree on the patient's left side."""
    segmentation = panoramas.segmentation
    agreement = []
    for jaw in Jaw:
        s = panoramas.troughs[jaw].to_arch_coordinates(segmentation.get_tooth_points(jaw)[::10])[:, 0]
        left = segmentation.probabilities[Channel.LEFT][segmentation.get_jaw_channel(jaw).voxels > 0.5][::10]
        agreement.append(np.where(s > 0, left, 1 - left))
    return bool(np.concatenate(agreement).mean() > 0.62)
