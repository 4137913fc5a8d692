"""Drift detection: a two-sample Kolmogorov-Smirnov test per measure, against a reference batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dentpipe.quality.measures import MEASURES

MIN_BATCH_SIZE = 8
"""With fewer scans, even disjoint samples are not significant."""
SIGNIFICANCE_LEVEL = 0.01
"""The family-wise false positive rate of one batch, with Bonferroni correction over all measures."""
MIN_KS_DISTANCE = 0.3
"""The minimum effect size; in large batches even negligible differences are significant."""

MeasureValues = dict[str, np.ndarray]
"""Each measure's values, sorted."""


@dataclass(frozen=True, kw_only=True)
class MeasureDrift:
    measure: str
    quartiles: list[float]
    reference_quartiles: list[float] | None = None
    distance: float | None = None
    """The Kolmogorov-Smirnov statistic: 0 for identical samples and 1 for disjoint ones."""
    distance_limit: float | None = None
    drifted: bool = False


def collect_measure_values(scans: Sequence[Mapping[str, float]]) -> MeasureValues:
    columns = {name: [scan[name] for scan in scans if name in scan] for name in MEASURES}
    return {name: np.sort(values) for name, values in columns.items() if values}


def compute_drift(batch: MeasureValues, reference: MeasureValues) -> Iterator[MeasureDrift]:
    """Yield the drift of each measure in `batch`; only its quartiles if `reference` lacks it."""
    for name, values in batch.items():
        if (baseline := reference.get(name)) is None:
            yield MeasureDrift(measure=name, quartiles=_compute_quartiles(values))
            continue
        # The ECDF difference is largest at a batch value or immediately before it.
        distance = max(
            np.abs(_evaluate_ecdf(values, values, side) - _evaluate_ecdf(baseline, values, side)).max()
            for side in (0, 1)
        )
        critical_value = np.sqrt(
            np.log(2 * len(MEASURES) / SIGNIFICANCE_LEVEL) / 2 * (1 / len(values) + 1 / len(baseline))
        )
        max_distance = max(MIN_KS_DISTANCE, critical_value)
        yield MeasureDrift(
            measure=name,
            quartiles=_compute_quartiles(values),
            reference_quartiles=_compute_quartiles(baseline),
            distance=float(distance),
            distance_limit=float(max_distance),
            drifted=bool(distance > max_distance),
        )


def _evaluate_ecdf(sorted_values: np.ndarray, values: np.ndarray, inclusive: int) -> np.ndarray:
    return np.searchsorted(sorted_values, values, "right" if inclusive else "left") / len(sorted_values)


def _compute_quartiles(sorted_values: np.ndarray) -> list[float]:
    return np.interp([0.25, 0.5, 0.75], np.linspace(0, 1, len(sorted_values)), sorted_values).tolist()
