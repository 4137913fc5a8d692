"""Detection and numbering metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dentpipe.teeth.fdi import ALL_NUMBERS, PERMANENT_NUMBERS, PRIMARY_NUMBERS

MATCH_IOU = 0.5


@dataclass(frozen=True, kw_only=True)
class Match:
    """A true positive, a false positive or a false negative. The field names are stored."""

    confidence: float | None
    """None for a false negative."""
    real: bool
    """False for a false positive."""
    predicted: int | None
    truth: int | None


def match_teeth(
    iou: np.ndarray,
    confidence: Sequence[float],
    predicted: Sequence[int | None],
    ground_truth: Sequence[int | None],
    threshold: float = MATCH_IOU,
) -> list[Match]:
    """Match greedily by `iou` (predicted, ground truth) in order of confidence, ignoring numbers."""
    unmatched_indices = set(range(len(ground_truth)))
    matches = []
    for i in np.argsort(np.negative(confidence), kind="stable"):
        best_index = max(
            (j for j in unmatched_indices if iou[i, j] >= threshold), key=iou[i].__getitem__, default=None
        )
        unmatched_indices -= {best_index}
        fdi = None if best_index is None else ground_truth[best_index]
        matches.append(
            Match(confidence=confidence[i], real=best_index is not None, predicted=predicted[i], truth=fdi)
        )
    return matches + [
        Match(confidence=None, real=True, predicted=None, truth=ground_truth[j])
        for j in sorted(unmatched_indices)
    ]


def compute_precision_recall_curve(matches: Sequence[Match]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the detection precision, recall and confidence thresholds, in decreasing confidence."""
    detections = np.array(
        [(match.confidence, match.real) for match in matches if match.confidence is not None]
    ).reshape(-1, 2)
    negated_scores, bins = np.unique(-detections[:, 0], return_inverse=True)
    true_positives = np.bincount(bins, detections[:, 1]).cumsum()
    return (
        true_positives / np.bincount(bins).cumsum(),
        true_positives / max(sum(match.real for match in matches), 1),
        -negated_scores,
    )


def compute_average_precision(matches: Sequence[Match]) -> float:
    """Return the area under the precision-recall curve, without interpolation."""
    precision, recall, _ = compute_precision_recall_curve(matches)
    return float(precision @ np.diff(recall, prepend=0))


def compute_numbering_metrics(matches: Sequence[Match]) -> dict[str, float]:
    """Return precision, recall and F1 of the FDI numbers, or {} if neither side has a number.

    An unnumbered prediction is a false negative but not a false positive.
    """
    correct_count = sum(match.predicted is not None and match.predicted == match.truth for match in matches)
    predicted_count = sum(match.predicted is not None for match in matches)
    true_count = sum(match.truth is not None for match in matches)
    if not predicted_count + true_count:
        return {}
    return {
        "precision": correct_count / max(predicted_count, 1),
        "recall": correct_count / max(true_count, 1),
        "f1": 2 * correct_count / (predicted_count + true_count),
    }


def list_confusion_numbers(matches: Iterable[Match]) -> Sequence[int]:
    """Return the 32 permanent numbers, followed by the 20 primary ones if any of them is in `matches`."""
    has_primary = any({match.truth, match.predicted} & {*PRIMARY_NUMBERS} for match in matches)
    return ALL_NUMBERS if has_primary else PERMANENT_NUMBERS


def compute_confusion_matrix(matches: Sequence[Match], numbers: Sequence[int] | None = None) -> np.ndarray:
    """Return counts, ground truth by predicted, in the order of `numbers`, then no tooth or no number."""
    axis = [*(numbers or list_confusion_numbers(matches)), None]
    counts = np.zeros((len(axis), len(axis)), int)
    for match in matches:
        counts[axis.index(match.truth), axis.index(match.predicted)] += 1
    return counts


# Documented names of the public API.
precision_recall_curve, average_precision = compute_precision_recall_curve, compute_average_precision
identification, confusion_matrix = compute_numbering_metrics, compute_confusion_matrix
