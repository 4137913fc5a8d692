"""Bootstrap confidence intervals and paired comparisons of models.

The values of one patient are not independent, so they are averaged first.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLE_COUNT = 2000


@dataclass(frozen=True, kw_only=True)
class Estimate:
    mean: float
    low: float
    high: float
    """`low` and `high` bound the 95% percentile bootstrap interval. They are NaN for a single patient."""
    patients: int


@dataclass(frozen=True, kw_only=True)
class PairedComparison:
    difference: Estimate
    """Candidate minus baseline."""
    p_value: float
    """Of the two-sided Wilcoxon signed-rank test."""


def bootstrap_mean(values: Sequence[float], patients: Sequence[str] | None = None) -> Estimate:
    """Return the mean over patients and its interval. If `patients` is None, each value is one patient."""
    patient_means = _compute_patient_means(values, patients)
    low = high = np.nan
    if len(patient_means) > 1:
        low, high = stats.bootstrap(
            (patient_means,), np.mean, n_resamples=RESAMPLE_COUNT, batch=100, method="percentile", rng=0
        ).confidence_interval
    return Estimate(
        mean=float(patient_means.mean()), low=float(low), high=float(high), patients=len(patient_means)
    )


def compare_paired(
    baseline: Sequence[float], candidate: Sequence[float], patients: Sequence[str] | None = None
) -> PairedComparison:
    """Compare `candidate` with `baseline`, which must hold values of the same cases in the same order."""
    differences = _compute_patient_means(
        [new_value - old_value for old_value, new_value in zip(baseline, candidate, strict=True)], patients
    )
    p_value = stats.wilcoxon(differences).pvalue if differences.any() else 1.0
    return PairedComparison(difference=bootstrap_mean(differences.tolist()), p_value=float(p_value))


def _compute_patient_means(values: Sequence[float], patients: Sequence[str] | None) -> np.ndarray:
    if not len(values):
        raise ValueError("`values` must not be empty.")
    if patients is None:
        return np.asarray(values, float)
    patient_indices = np.unique(patients, return_inverse=True)[1]
    return np.bincount(patient_indices, values) / np.bincount(patient_indices)


# Documented names of the public API.
estimate, compare = bootstrap_mean, compare_paired
