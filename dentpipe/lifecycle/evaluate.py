"""Scoring a challenger and the champion on the same held-out patients."""

import math
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from tqdm import tqdm

from dentpipe.errors import DentpipeError
from dentpipe.evaluation.comparison import Estimate, bootstrap_mean, compare_paired
from dentpipe.lifecycle.gate import Evaluation, Gate, MetricComparison
from dentpipe.lifecycle.inference import ensure_results, measure_inference_seconds
from dentpipe.lifecycle.metrics import OVERALL, iter_paired_values, read_scores, select_main_metric
from dentpipe.lifecycle.splits import Patient, load_patients, select_held_out_scans
from dentpipe.pipeline.plan import get_step_results
from dentpipe.registry.registry import CHALLENGER, Registry
from dentpipe.storage.champions import ModelSet, ModelVersion
from dentpipe.storage.evaluations import write_evaluation
from dentpipe.storage.files import compute_fingerprint, get_timestamp
from dentpipe.storage.home import Home
from dentpipe.storage.scans import StoredScan
from dentpipe.tasks.base import SubgroupMetric


@dataclass(frozen=True)
class EvaluationSetup:
    """Two model sets that differ only in `model`, and the scans that neither version was trained on."""

    model: str
    model_sets: tuple[ModelSet, ModelSet]
    patients: list[Patient]
    """All patients of the cohorts, held out or not."""
    scans: list[StoredScan]

    @classmethod
    def create(
        cls, home: Home, champions: ModelSet, challenger: ModelVersion, cohorts: Collection[str]
    ) -> Self:
        name, patients = challenger.name, load_patients(home, cohorts)
        scan_hashes = {*champions[name].read_training_hashes(home), *challenger.read_training_hashes(home)}
        scans = select_held_out_scans(patients, name, cohorts, scan_hashes)
        return cls(name, (champions, champions | {name: challenger}), patients, scans)

    def compute_fingerprint(self) -> str:
        """Return a hash of the scans and of the cache keys of their scores under both model sets."""
        scans = [scan.reload_entries() for scan in self.scans]
        results = [
            [*get_step_results(scan, models).values()][-1] for scan in scans for models in self.model_sets
        ]
        return compute_fingerprint([(result.scan.record.content_hash, result.name) for result in results])


def evaluate_model(
    home: Home, name: str, version: int | None, cohorts: list[str], gate: Gate, tags: Mapping[str, str]
) -> dict[str, Any]:
    """Evaluate `version` (default: the challenger), and record the result in the home and in MLflow.

    An evaluation of the champion itself is returned but not recorded.
    """
    registry = Registry(home)
    champions = registry.sync_champions()
    champion = champions[name]
    challenger = registry.get_version(
        name, version or registry.get_aliases(name).get(CHALLENGER, champion.version)
    )
    setup = EvaluationSetup.create(home, champions, challenger, cohorts)
    comparisons, scored_scans = _compare_versions(home, setup)
    inference_seconds = measure_inference_seconds(home, name, setup.model_sets, scored_scans)
    evaluation = Evaluation(
        id=uuid.uuid4().hex[:12],
        created_at=get_timestamp(),
        model=name,
        challenger=challenger.version,
        champion=champion.version,
        cohorts=cohorts,
        scan_count=len(setup.scans),
        input_fingerprint=setup.compute_fingerprint(),
        comparisons=comparisons,
        champion_seconds=inference_seconds[0],
        challenger_seconds=inference_seconds[1],
    )
    checks = gate.run_checks(evaluation)
    record = evaluation.to_stored() | {
        "checks": [asdict(check) for check in checks],
        "passed": all(check.passed for check in checks),
        "summary": gate.format_summary(evaluation),
    }
    if challenger != champion:
        _log_evaluation(registry, evaluation, record, tags)
        write_evaluation(home, record)
    eligible_scans = select_held_out_scans(setup.patients, name, cohorts, training_hashes=())
    return record | {"seen_scans": len(eligible_scans) - len(setup.scans)}


def _log_evaluation(
    registry: Registry, evaluation: Evaluation, record: dict[str, Any], tags: Mapping[str, str]
) -> None:
    name, version = evaluation.model, evaluation.challenger
    with registry.start_run(f"evaluate {name} {version}", tags).open() as run:
        run.log_parameters({key: record[key] for key in ("id", "model", "challenger", "champion", "cohorts")})
        fields = (record | evaluation.main_comparison.to_dict()).items()
        run.log_metrics(
            {key: value for key, value in fields if isinstance(value, float) or key == "patients"}
        )
        registry.client.log_dict(run.id, record, "evaluation.json")
        run.set_tags({"mlflow.note.content": record["summary"]})
        tag_name = f"against version {evaluation.champion}"
        registry.client.set_model_version_tag(name, str(version), tag_name, record["summary"])


def _compare_versions(home: Home, setup: EvaluationSetup) -> tuple[list[MetricComparison], list[StoredScan]]:
    """Return the comparisons with the main one first, and the scans that neither version rejected."""
    metric = select_main_metric(setup.model, setup.scans)
    values: dict[SubgroupMetric, list[tuple[str, float, float]]] = defaultdict(list)
    scored_scans = []
    for scan in tqdm(setup.scans, "Evaluating", unit="scan", mininterval=1, delay=1):
        results = [ensure_results(home, scan, models) for models in setup.model_sets]
        for row, old_value, new_value in iter_paired_values(setup.model, metric, scan, *results):
            values[row].append((scan.record.patient, old_value, new_value))
        if all(read_scores(step_results, setup.model) is not None for step_results in results):
            scored_scans.append(scan)
    main_row = SubgroupMetric(OVERALL, "all", metric)
    if main_row not in values:
        raise DentpipeError(
            f"No held-out patient has a value of {metric}. Scans with labels for {setup.model} that neither "
            f"version was trained on and no manifest reserves for training: {len(setup.scans)}."
        )
    rows = sorted(values, key=lambda row: (row != main_row, row.dimension != OVERALL, row))
    comparisons = [
        _build_comparison(row, values[row], row == main_row or row.dimension != OVERALL) for row in rows
    ]
    return comparisons, scored_scans


def _build_comparison(
    row: SubgroupMetric, values: list[tuple[str, float, float]], gated: bool
) -> MetricComparison:
    pseudonyms, old_values, new_values = zip(*values, strict=True)
    # Pseudonyms differ between homes and would change the bootstrap samples, so use the ingestion order.
    indices = {pseudonym: f"{index:09d}" for index, pseudonym in enumerate(dict.fromkeys(pseudonyms))}
    patient_ids = [indices[pseudonym] for pseudonym in pseudonyms]
    comparison = compare_paired(old_values, new_values, patient_ids)
    return MetricComparison(
        **row._asdict(),
        gated=gated,
        patient_count=comparison.difference.patients,
        **_to_columns("champion_mean", "champion", bootstrap_mean(old_values, patient_ids)),
        **_to_columns("challenger_mean", "challenger", bootstrap_mean(new_values, patient_ids)),
        **_to_columns("difference", "difference", comparison.difference),
        p_value=comparison.p_value,
    )


def _to_columns(mean_column: str, prefix: str, estimate: Estimate) -> dict[str, Any]:
    columns = {mean_column: estimate.mean, f"{prefix}_low": estimate.low, f"{prefix}_high": estimate.high}
    return {name: None if math.isnan(value) else value for name, value in columns.items()}
