"""Training a new version on labelled cohorts, and registering it as the challenger."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import dentpipe
from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.evaluation.comparison import Estimate, bootstrap_mean
from dentpipe.lifecycle.budget import TimeBudgetCallback
from dentpipe.lifecycle.dataset import LabelledScan
from dentpipe.lifecycle.inference import are_scans_present, ensure_results, require_scans
from dentpipe.lifecycle.metrics import get_main_value
from dentpipe.lifecycle.model_card import render_model_card
from dentpipe.lifecycle.splits import Split
from dentpipe.lifecycle.training_plan import TrainingPlan, TrainingRequest
from dentpipe.networks.runtime import get_device
from dentpipe.pipeline.outputs import StoredInputs
from dentpipe.pipeline.plan import QUALITY_STEP, get_step_results
from dentpipe.quality.input_ranges import write_input_ranges
from dentpipe.registry.registry import CARD_FILENAME, Registry, copy_model_files
from dentpipe.registry.runs import MlflowRun
from dentpipe.resources import compute_files_hash
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.checkpoints import TrainingProgress, UnregisteredVersion, get_checkpoint
from dentpipe.storage.files import remove_directory
from dentpipe.storage.home import Home
from dentpipe.tasks.base import TrainingInputs
from dentpipe.tasks.registry import list_upstream_steps
from dentpipe.training.loop import Schedule
from dentpipe.training.sample_cache import SampleCache

EXAMPLE_SCAN_COUNT = 3
UNREAD_REASON = "Training ended before they were read; they still count as training data."
CHANGED_REASON = "The labels changed during training."

type PatientValues = list[tuple[str, float]]


def train_model(
    home: Home, request: TrainingRequest, tags: Mapping[str, str], log: Callable[[str], None]
) -> dict[str, Any]:
    """Train, or resume an interrupted run of the same `request`. `log` receives progress messages."""
    registry = Registry(home)
    plan = TrainingPlan(registry, request)
    lock_name = f"train-{plan.fingerprint}"
    if home.is_locked(lock_name):
        raise DentpipeError("Another process is already training with the same data and settings.")
    with home.lock(lock_name):
        return _TrainingRun(registry, plan, log).run(tags)


class _TrainingRun:
    def __init__(self, registry: Registry, plan: TrainingPlan, log: Callable[[str], None]) -> None:
        self.home, self.registry, self.plan, self.log = registry.home, registry, plan, log
        self.task, self.dataset = plan.task, plan.dataset
        self.scans = [sample.scan for sample in self.dataset.used]
        self.checkpoint = get_checkpoint(self.home, plan.fingerprint)
        self.callback = TimeBudgetCallback(plan.step_seconds, plan.steps, plan.minutes, self._report_progress)
        self.get_example = lru_cache(plan.trainer.CACHE_WINDOW.max_size)(self._build_example)  # Across folds.

    def run(self, tags: Mapping[str, str]) -> dict[str, Any]:
        if saved_progress := TrainingProgress.read(self.checkpoint.progress_path):
            self.log("Resuming from the checkpoints of an interrupted run.")
            self.callback.resume(saved_progress.elapsed_seconds, saved_progress.skipped_steps)
        if saved_progress and MlflowRun(self.registry.client, saved_progress.mlflow_run_id).is_active():
            self.mlflow = MlflowRun(self.registry.client, saved_progress.mlflow_run_id)
        else:
            self.mlflow = self.registry.start_run(f"train {self.task.name}", {})
        self.exclusion_reasons = saved_progress.exclusion_reasons if saved_progress else {}
        self._write_progress()

        with self._guard_against_erasure(), self.mlflow.open():
            environment = {"code_version": get_code_version(), "device": get_device().type}
            self.mlflow.set_tags({**tags, **environment})
            self.mlflow.log_parameters(self.plan.settings)
            patient_counts = self.dataset.count_patients()
            self.mlflow.log_metrics({f"patients/{split}": count for split, count in patient_counts.items()})
            cross_validation = self._cross_validate()
            train_samples = self.dataset.select_splits(Split.TRAIN)
            model = self._fit_model(train_samples, "final", self.exclusion_reasons)
            reasons = {sample.id: UNREAD_REASON for sample in train_samples} | self.exclusion_reasons
            report = self.plan.settings | environment
            report |= {
                "patients": patient_counts,
                "left_out": dict(Counter(filter(None, reasons.values()))),
                "trained_on": len(model.read_training_hashes(self.home)),
                "skipped_steps": self.callback.skipped_steps,
                "resumed": bool(saved_progress),
                "validation": self._validate_model(model),
                "cross_validation": cross_validation,
            }
            version = self._register_model(model, render_model_card(report, self.dataset), tags)
            seconds = self.callback.elapsed_seconds
            self.mlflow.log_metrics({"skipped_steps": self.callback.skipped_steps, "minutes": seconds / 60})
        remove_directory(self.checkpoint.directory)
        report |= {"version": version.version, "weights": version.weights_hash, "mlflow_run": self.mlflow.id}
        return report | {"seconds": round(seconds, 1)}

    @contextmanager
    def _guard_against_erasure(self) -> Iterator[None]:
        """If a concurrent `forget` caused an error, delete any weights that were written after it."""
        try:
            yield
        except BaseException:
            if not are_scans_present(self.home, self.scans):
                remove_directory(self.checkpoint.directory)
            self.checkpoint.check_exists()
            raise

    def _write_progress(self) -> None:
        TrainingProgress(
            mlflow_run_id=self.mlflow.id,
            scan_hashes=[sample.id for sample in self.dataset.used],
            elapsed_seconds=self.callback.elapsed_seconds,
            skipped_steps=self.callback.skipped_steps,
            exclusion_reasons=self.exclusion_reasons,
        ).write(self.checkpoint.progress_path)

    def _report_progress(self, callback: TimeBudgetCallback) -> None:
        self.checkpoint.check_exists()
        self._write_progress()
        self.log(callback.message)
        with suppress(DentpipeError):  # If the server is unavailable, the next report sends these points.
            self.mlflow.log_metric_series(callback.points)
            callback.points.clear()

    def _build_example(self, sample: LabelledScan) -> Any:
        results = ensure_results(self.home, sample.scan, self.plan.champions, list_upstream_steps(self.task))
        if self.task.steps[0].name not in results:
            raise UnusableScanError("An upstream model rejected the scan.", "")
        return self.plan.trainer.build_example(StoredInputs(sample.scan, results), sample.load_labels())

    def _load_examples(self, sample: LabelledScan, exclusion_reasons: dict[str, str | None]) -> list[Any]:
        """Return the example of `sample` in a list, or [] after recording why it is excluded."""
        self.checkpoint.check_exists()
        require_scans(self.home, [sample.scan])
        exclusion_reasons[sample.id] = CHANGED_REASON if sample.has_changed() else None
        try:
            return [] if exclusion_reasons[sample.id] else [self.get_example(sample)]
        except UnusableScanError as error:
            exclusion_reasons[sample.id] = error.reason
            return []

    def _fit_model(
        self, samples: list[LabelledScan], name: str, reasons: dict[str, str | None]
    ) -> ModelVersion:
        """Train on `samples` and return an unregistered version. Exclusions are recorded in `reasons`."""
        plan, window, seed = self.plan, self.plan.trainer.CACHE_WINDOW, self.plan.request.seed
        if len(samples) > window.initial_size:
            samples = random.Random(seed).sample(samples, len(samples))
        train_set = SampleCache(
            len(samples), lambda index: self._load_examples(samples[index], reasons), window
        )
        if train_set.is_empty():
            raise DentpipeError("Every scan in the train split was excluded from training.")
        validation_set = (
            example for sample in plan.validation for example in self._load_examples(sample, reasons)
        )
        used_samples = [*samples, *self.dataset.select_splits(Split.VALIDATION)]
        hashes = sorted(plan.inherited_hashes.union(sample.id for sample in used_samples))
        schedule = Schedule(
            steps=plan.steps, learning_rate=plan.learning_rate, seed=seed, callback=self.callback
        )
        inputs = TrainingInputs(
            train_set, validation_set, schedule, self.checkpoint.get_fit_directory(name), hashes
        )
        self.callback.prefix = "" if name == "final" else f"{name}/"
        torch.manual_seed(seed)
        plan.trainer.fit(inputs)
        self.mlflow.log_metric_series(self.callback.points)
        self.callback.points.clear()
        results = (get_step_results(sample.scan, plan.champions).get(QUALITY_STEP) for sample in used_samples)
        measures = [result.read_summary()["measures"] for result in results if result and result.is_done]
        parent_directory = plan.trainer.start_directory if plan.parent else None
        write_input_ranges(inputs.output_directory, measures, parent_directory)
        directory = self.checkpoint.directory
        weights_hash = copy_model_files(directory, inputs.output_directory)
        return UnregisteredVersion(
            name=self.task.name, version=0, weights_hash=weights_hash, checkpoint_directory=directory
        )

    def _score_samples(self, model: ModelVersion, samples: Sequence[LabelledScan]) -> PatientValues:
        models, values = self.plan.champions | {model.name: model}, []
        for sample in tqdm(samples, "Validating", unit="scan", mininterval=1, delay=1):
            results = ensure_results(self.home, sample.scan, models)
            if (value := get_main_value(model.name, self.plan.metric, results)) is not None:
                values.append((sample.scan.record.patient, value))
        return values

    def _cross_validate(self) -> dict[str, Any] | None:
        metric, inherited_hashes, fold_values = self.plan.metric, self.plan.inherited_hashes, []
        for number, fold in enumerate(self.plan.folds, 1):
            held_out = set(fold)
            train_samples = [
                sample for sample in self.dataset.select_splits(Split.TRAIN) if sample not in held_out
            ]
            model = self._fit_model(train_samples, f"fold-{number}", {})
            labelled_samples = [sample for sample in fold if not sample.is_from_review]
            test_samples = [
                sample for sample in labelled_samples if not sample.patient.has_scan_in(inherited_hashes)
            ]
            fold_values.append(self._score_samples(model, test_samples))
        if not (pooled_mean := _estimate_mean([value for values in fold_values for value in values])):
            return None
        means = [estimate.mean if estimate else None for estimate in map(_estimate_mean, fold_values)]
        metrics = {name: None if math.isnan(value) else value for name, value in vars(pooled_mean).items()}
        self.mlflow.log_metrics({f"fold-{number}/{metric}": mean for number, mean in enumerate(means, 1)})
        self.mlflow.log_metrics({f"cross_validation/{name}": value for name, value in metrics.items()})
        return {"metric": metric, "folds": means} | metrics

    def _validate_model(self, model: ModelVersion) -> dict[str, Any] | None:
        plan = self.plan
        if not (new_estimate := _estimate_mean(self._score_samples(model, plan.validation))):
            return None
        baseline = _estimate_mean(self._score_samples(plan.parent, plan.validation)) if plan.parent else None
        metrics = {"before": baseline.mean if baseline else None, "after": new_estimate.mean}
        self.mlflow.log_metrics({f"validation/{plan.metric}_{name}": metrics[name] for name in metrics})
        is_tuned = plan.trainer.TUNES_ON_VALIDATION
        return {"metric": plan.metric, "patients": new_estimate.patients, "tuned": is_tuned} | metrics

    def _register_model(self, model: ModelVersion, card: str, tags: Mapping[str, str]) -> ModelVersion:
        samples = (self.plan.validation or self.dataset.used)[:EXAMPLE_SCAN_COUNT]
        previews = {sample.id: self._get_preview_paths(sample, model) for sample in samples}
        directory = model.get_directory(self.home)
        parent_tag = {"parent": str(self.plan.parent.version)} if self.plan.parent else {}
        tags = {"origin": "trained", "data_fingerprint": self.dataset.fingerprint, **tags, **parent_tag}
        with self.home.lock():  # Serializes registration with `forget`.
            require_scans(self.home, self.scans)
            (directory / CARD_FILENAME).write_text(card, "utf-8")
            self.mlflow.log_examples(previews)
            self.registry.client.log_text(self.mlflow.id, card, CARD_FILENAME)
            version = self.registry.register_version(directory, tags, self.mlflow)
            copy_model_files(self.home.models_directory, directory)
        return version

    def _get_preview_paths(self, sample: LabelledScan, model: ModelVersion) -> dict[str, Path]:
        step, paths = self.task.output_step, {}
        for name, version in {"before": self.plan.parent, "after": model}.items():
            if version and step.previews:
                models = self.plan.champions | {version.name: version}
                result = ensure_results(self.home, sample.scan, models).get(step.name)
                if result and result.is_done:
                    paths[name] = result.get_path(step.previews[0])
        return paths


def get_code_version() -> str:
    """Return the package version with a hash of its source, which distinguishes commits between releases."""
    return f"{dentpipe.__version__}+{compute_files_hash(list(Path(dentpipe.__file__).parent.rglob('*.py')))}"


def _estimate_mean(values: PatientValues) -> Estimate | None:
    patients = [patient for patient, _ in values]
    return bootstrap_mean([value for _, value in values], patients) if values else None
