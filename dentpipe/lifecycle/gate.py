"""An evaluation's metrics, and the gate that a challenger must pass on them."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field

from dentpipe.errors import DentpipeError
from dentpipe.formatting import pluralize
from dentpipe.storage.records import Record

MIN_SUBGROUP_PATIENTS = 5
"""A smaller subgroup is reported, but its interval is too wide to fail the gate."""


class MetricComparison(Record):
    """Means over patients with their 95% confidence intervals, which are None for a single patient."""

    dimension: str
    subgroup: str
    metric: str
    gated: bool
    patient_count: Annotated[int, Field(alias="patients")]
    champion_mean: float
    champion_low: float | None
    champion_high: float | None
    challenger_mean: float
    challenger_low: float | None
    challenger_high: float | None
    difference: float
    difference_low: float | None
    difference_high: float | None
    p_value: float

    def __str__(self) -> str:
        return (
            f"{self.metric} {self.challenger_mean:.3f} against the champion's {self.champion_mean:.3f}, "
            f"a difference of {self.difference:+.3f} ({self.format_interval()})"
        )

    def format_interval(self) -> str:
        if self.difference_low is None:
            return "no interval"
        return f"95% interval {self.difference_low:+.3f} to {self.difference_high:+.3f}"


class Evaluation(Record):
    model_config = ConfigDict(extra="ignore")  # The stored file also has the gate's verdict.

    id: str
    created_at: Annotated[str, Field(alias="at")]
    model: str
    challenger: int
    champion: int
    cohorts: list[str]
    """Empty for all cohorts."""
    scan_count: Annotated[int, Field(alias="scans")]
    input_fingerprint: Annotated[str, Field(alias="basis")]
    """A hash of the scans, labels, weights and code versions that the metrics depend on."""
    comparisons: list[MetricComparison]
    champion_seconds: float | None
    challenger_seconds: float | None

    @property
    def main_comparison(self) -> MetricComparison:
        """The main metric over all patients."""
        return self.comparisons[0]


@dataclass(frozen=True)
class GateCheck:
    name: str
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{'pass' if self.passed else 'FAIL'}  {self.name}: {self.detail}"


@dataclass(frozen=True)
class Gate:
    min_patients: int = 20
    margin: float = 0.01
    max_slowdown: float = 2.0

    def run_checks(self, evaluation: Evaluation) -> list[GateCheck]:
        comparison = evaluation.main_comparison
        return [
            GateCheck(
                "patients",
                comparison.patient_count >= self.min_patients,
                f"{comparison.patient_count} unseen; at least {self.min_patients} are needed.",
            ),
            GateCheck(
                "main metric",
                comparison.difference_low is not None and comparison.difference_low > -self.margin,
                f"{comparison}; the interval must be above {-self.margin:g}.",
            ),
            self._check_subgroups([row for row in evaluation.comparisons[1:] if row.gated]),
            self._check_speed(evaluation.champion_seconds, evaluation.challenger_seconds),
        ]

    def format_summary(self, evaluation: Evaluation) -> str:
        comparison = evaluation.main_comparison
        failures = ", ".join(check.name for check in self.run_checks(evaluation) if not check.passed)
        return (
            f"On {pluralize(comparison.patient_count, 'unseen patient')}, {comparison}. "
            f"The gate ({self.min_patients} patients, margin {self.margin:g}, "
            f"slowdown {self.max_slowdown:g}) " + (f"fails on: {failures}." if failures else "passes.")
        )

    def _check_subgroups(self, rows: list[MetricComparison]) -> GateCheck:
        rows = [row for row in rows if row.patient_count >= MIN_SUBGROUP_PATIENTS]
        if not rows:
            return GateCheck("subgroups", True, f"none has the required {MIN_SUBGROUP_PATIENTS} patients.")
        regressions = [
            f"{row.dimension} {row.subgroup} {row.difference:+.3f} ({row.format_interval()})"
            for row in rows
            if (row.difference_high or 0) < -self.margin
        ]
        detail = (
            f"{len(regressions)} of the {len(rows)} with {MIN_SUBGROUP_PATIENTS} or more patients regressed"
        )
        return GateCheck("subgroups", not regressions, f"{'; '.join([detail, *regressions])}.")

    def _check_speed(self, champion: float | None, challenger: float | None) -> GateCheck:
        if not champion or challenger is None:
            return GateCheck("speed", False, "not measured, since no scan was accepted by both versions.")
        return GateCheck(
            "speed",
            challenger <= self.max_slowdown * champion,
            f"{challenger:.2f} s per scan against {champion:.2f} s, "
            f"or {challenger / champion:.1f} times as long; the limit is {self.max_slowdown:g}.",
        )


class PromotionRejectedError(DentpipeError):
    def __init__(self, title: str, checks: list[GateCheck]) -> None:
        super().__init__("\n  ".join([title, *map(str, checks)]))
        self.checks = checks
