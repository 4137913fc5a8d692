"""FDI numbering of one arch by dynamic programming.

A numbering is a path through (tooth, number) pairs that increases in both. Its score sums the emission score
of each pair, a transition score for the distance between consecutive teeth, and a penalty for each skipped
tooth. Numbers are therefore unique, and a missing or supernumerary tooth does not shift the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from dentpipe.teeth.fdi import PERMANENT_ARCH, Jaw

CROWN_WIDTHS_MM = {
    Jaw.UPPER: (8.6, 6.6, 7.6, 7.1, 6.8, 10.3, 9.7, 7.0),
    Jaw.LOWER: (5.3, 5.8, 6.8, 7.1, 7.2, 11.2, 10.7, 10.0),
}
"""Mesiodistal crown widths, from the central incisor to the third molar."""
SUPERNUMERARY_PROBABILITY = 0.01
"""The prior probability that a tooth has no FDI number."""
GAP_COST = 0.7
DISTANCE_STD_PER_HEIGHT = 0.2
DEGREES_OF_FREEDOM = 4
"""Of the Student's t-distribution of distances; heavy tails allow for crowding and displacement."""


@dataclass(frozen=True, eq=False)
class Numbering:
    numbers: list[int | None]
    """In input order; None for a supernumerary tooth or a false positive."""
    confidence: np.ndarray
    """The marginal probability of each assignment over all numberings of the arch."""


def number_arch(
    positions: np.ndarray,
    log_probabilities: np.ndarray,
    jaw: Jaw,
    *,
    presence: np.ndarray | None = None,
    spacing_mm: float | None = None,
    heights_mm: np.ndarray | None = None,
) -> Numbering:
    """Assign FDI numbers to the teeth of a full or partial arch, given in any order.

    `positions` (n,) are the tooth centers along the arch, increasing towards the patient's left.
    `log_probabilities` (n, 16) are those of each tooth for each number of `PERMANENT_ARCH[jaw]`.
    `presence` (n,) is the probability that each detection is a tooth.
    `spacing_mm` is millimetres per unit of `positions`; it is estimated if None.
    `heights_mm` (n,) are the crown heights. Teeth at different heights may overlap along the arch.
    """
    if not len(positions):
        return Numbering([], np.zeros(0))
    order = np.argsort(positions, kind="stable")
    sorted_presence = np.ones(len(order)) if presence is None else np.clip(presence[order], 1e-6, 1)
    emissions = (
        log_probabilities[order]
        + np.log(sorted_presence / (1 - sorted_presence + sorted_presence * SUPERNUMERARY_PROBABILITY))[
            :, None
        ]
    )
    sorted_positions = np.asarray(positions, float)[order]
    spacings = [spacing_mm] if spacing_mm else _list_candidate_spacings(sorted_positions)
    heights = np.zeros(len(order)) if heights_mm is None else heights_mm[order]
    transition_candidates = [
        _compute_transition_scores(sorted_positions * spacing, heights, jaw) for spacing in spacings
    ]
    transitions, best_scores = max(
        ((s, _run_forward_pass(emissions, s, np.max)) for s in transition_candidates),
        key=lambda option: option[1].max(),
    )
    marginals = _compute_marginals(emissions, transitions)

    numbers: list[int | None] = [None] * len(order)
    confidence = np.empty(len(order))
    confidence[order] = 1 - marginals.sum(1)
    for tooth_index, arch_index in _backtrack_path(best_scores, transitions):
        numbers[order[tooth_index]] = PERMANENT_ARCH[jaw][arch_index]
        confidence[order[tooth_index]] = marginals[tooth_index, arch_index]
    return Numbering(numbers, confidence.clip(0, 1))


@cache
def compute_expected_distances(jaw: Jaw) -> tuple[np.ndarray, np.ndarray]:
    """Return the (16, 16) mean and standard deviation in mm of the distance between consecutive teeth."""
    widths = np.array(CROWN_WIDTHS_MM[jaw][::-1] + CROWN_WIDTHS_MM[jaw])
    centers = widths.cumsum() - widths / 2
    distances = np.abs(centers - centers[:, None])
    contact_distances = (widths + widths[:, None]) / 2
    # Adjacent teeth migrate into a gap by up to 12 mm, about one molar width.
    drift = (distances - contact_distances).clip(0, 12)
    std = 0.15 * contact_distances + 0.3 * drift + 0.03 * distances
    std[0] += 0.8
    std[:, -1] += 0.8
    return distances - 0.25 * drift, std


def _list_candidate_spacings(sorted_positions: np.ndarray) -> list[float]:
    gaps = np.diff(np.unique(sorted_positions))
    return (np.geomspace(6, 24, 11) / np.median(gaps)).tolist() if len(gaps) else [1.0]


def _compute_transition_scores(positions_mm: np.ndarray, heights_mm: np.ndarray, jaw: Jaw) -> np.ndarray:
    """Return log-scores indexed by (tooth, arch index, next tooth, next arch index)."""
    mean, std = (table[None, :, None] for table in compute_expected_distances(jaw))
    distance = (positions_mm - positions_mm[:, None])[:, None, :, None]
    std = np.hypot(std, DISTANCE_STD_PER_HEIGHT * (heights_mm - heights_mm[:, None])[:, None, :, None])
    index_offsets = (np.arange(16) - np.arange(16)[:, None])[None, :, None]
    prior = np.where(index_offsets > 0, -GAP_COST * np.log2(index_offsets.clip(1)), -np.inf)
    return prior - (DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(
        ((distance - mean) / std) ** 2 / DEGREES_OF_FREEDOM
    )


def _run_forward_pass(
    emissions: np.ndarray, transitions: np.ndarray, reduce: Callable[..., np.ndarray]
) -> np.ndarray:
    """Reduce the scores of all paths ending at each (tooth, arch index): max or log-sum-exp."""
    scores = emissions.astype(float)
    for tooth_index in range(1, len(emissions)):
        incoming_scores = (scores[:tooth_index, :, None] + transitions[:tooth_index, :, tooth_index]).reshape(
            -1, 16
        )
        scores[tooth_index] += reduce(np.vstack([incoming_scores, np.zeros(16)]), axis=0)
    return scores


def _compute_marginals(emissions: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    forward = _run_forward_pass(emissions, transitions, np.logaddexp.reduce)
    backward = np.flip(
        _run_forward_pass(np.flip(emissions), np.flip(transitions).transpose(2, 3, 0, 1), np.logaddexp.reduce)
    )
    log_partition = np.logaddexp.reduce(forward.ravel(), initial=0)
    return np.exp(forward + backward - emissions - log_partition)


def _backtrack_path(scores: np.ndarray, transitions: np.ndarray) -> list[tuple[int, int]]:
    path = []
    incoming_scores = scores
    while incoming_scores.size and incoming_scores.max() > 0:
        tooth_index, arch_index = divmod(int(incoming_scores.argmax()), 16)
        path.append((tooth_index, arch_index))
        incoming_scores = scores[:tooth_index] + transitions[:tooth_index, :, tooth_index, arch_index]
    return path
