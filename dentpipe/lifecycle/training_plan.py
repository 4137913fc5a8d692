"""Resolving a training request into its start version, dataset and hyperparameters."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dentpipe
from dentpipe.errors import DentpipeError
from dentpipe.lifecycle.budget import plan_steps
from dentpipe.lifecycle.dataset import LabelledDataset
from dentpipe.lifecycle.metrics import select_main_metric
from dentpipe.lifecycle.splits import Split
from dentpipe.networks.bundle import WEIGHTS_FILE
from dentpipe.registry.registry import Registry
from dentpipe.storage.files import compute_fingerprint
from dentpipe.tasks.registry import get_task, list_lineage

DEFAULT_MINUTES = 20


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    model: str
    cohorts: list[str] = field(default_factory=list)
    minutes: float | None = None
    steps: int | None = None
    start: int | None = None
    """The version to fine-tune; by default the champion."""
    scratch: bool = False
    imagenet: Path | None = None
    learning_rate: float | None = None
    seed: int = 0
    cross_validate: bool = False

    def __post_init__(self) -> None:
        if self.scratch and self.start:
            raise DentpipeError("`scratch` and `start` are mutually exclusive.")
        if self.imagenet and not (self.scratch and get_task(self.model).accepts_imagenet):
            raise DentpipeError("`imagenet` requires `scratch` and a model that has an ImageNet encoder.")


class TrainingPlan:
    def __init__(self, registry: Registry, request: TrainingRequest) -> None:
        home, name = registry.home, request.model
        self.request, self.task, self.champions = request, get_task(name), registry.sync_champions()
        base_version = registry.get_version(name, request.start or self.champions[name].version)
        self.parent = None if request.scratch else base_version
        if self.parent and not (base_version.get_directory(home) / WEIGHTS_FILE).exists():
            raise DentpipeError(
                f"{name} version {base_version.version} has no weights to fine-tune. Use --from or --scratch."
            )
        self.trainer = trainer = self.task.trainer(
            base_version.get_directory(home), request.scratch, home.training_directory, request.imagenet
        )
        inherits_weights = self.parent or trainer.ALWAYS_KEEPS_WEIGHTS
        self.inherited_hashes = set(base_version.read_training_hashes(home) if inherits_weights else ())
        self.dataset = dataset = LabelledDataset.load(home, name, request.cohorts)
        self.folds = dataset.build_folds() if request.cross_validate else []
        self.validation = dataset.select_splits(Split.VALIDATION)[: trainer.MAX_VALIDATION_SCANS]
        self.metric = select_main_metric(name, [sample.scan for sample in dataset.used])

        self.step_seconds = trainer.STEP_SECONDS * (len(self.folds) + 1)
        self.minutes = request.minutes or (None if request.steps else DEFAULT_MINUTES)
        self.steps = request.steps or plan_steps(self.minutes or 0, self.step_seconds)
        default_rate = trainer.FINE_TUNING_LEARNING_RATE if self.parent else trainer.SCRATCH_LEARNING_RATE
        self.learning_rate = request.learning_rate or default_rate
        self.settings: dict[str, Any] = {
            "model": name,
            "parent": self.parent and self.parent.version,
            "imagenet": bool(request.imagenet),
            "cohorts": sorted({sample.scan.record.cohort for sample in dataset.used}),
            "minutes": self.minutes,
            "steps": self.steps,
            "learning_rate": self.learning_rate,
            "seed": request.seed,
            "folds": len(self.folds),
            "data_fingerprint": dataset.fingerprint,
        }
        upstream = " ".join(self.champions[task.name].weights_hash for task in list_lineage(self.task)[:-1])
        self.fingerprint = compute_fingerprint(
            self.settings, base_version.weights_hash, upstream or None, dentpipe.__version__
        )
