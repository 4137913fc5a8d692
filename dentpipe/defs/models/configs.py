"""The run configuration of the lifecycle jobs."""

import dagster as dg
from pydantic import Field

from dentpipe.lifecycle.gate import Gate
from dentpipe.tasks.registry import get_tasks

_MODEL_HELP = f"One of: {', '.join(get_tasks())}."
_COHORTS_HELP = "The labelled cohorts to use; [] for all."


class TrainConfig(dg.Config):
    cohorts: list[str] = Field(description=_COHORTS_HELP)
    minutes: float | None = Field(None, gt=0, description="The time budget; 20 unless `steps` is set.")
    steps: int | None = Field(None, ge=1, description="Steps per network; by default derived from `minutes`.")
    start: int | None = Field(None, description="The version to fine-tune; by default the champion.")
    scratch: bool = Field(False, description="Start from random weights.")
    imagenet: str | None = Field(None, description="With `scratch`: the server path of ResNet-18 weights.")
    learning_rate: float | None = Field(None, gt=0)
    seed: int = Field(0, ge=0)
    cross_validate: bool = Field(False, description="Also train and score five folds, within the budget.")


class GateConfig(dg.Config):
    model: str = Field(description=_MODEL_HELP)
    min_patients: int = Field(Gate.min_patients, ge=2, description="The minimum number of held-out patients.")
    margin: float = Field(Gate.margin, ge=0, description="The maximum decrease of the main metric.")
    max_slowdown: float = Field(Gate.max_slowdown, gt=0, description="The maximum ratio of inference times.")

    def build_gate(self) -> Gate:
        return Gate(self.min_patients, self.margin, self.max_slowdown)


class EvaluateConfig(GateConfig):
    version: int | None = Field(None, description="By default the challenger.")
    cohorts: list[str] = Field([], description=_COHORTS_HELP)


class RollbackConfig(dg.Config):
    model: str = Field(description=_MODEL_HELP)
    by: str = Field(description="Your name, for the history.")
    reason: str = ""


class PromoteConfig(GateConfig, RollbackConfig):
    version: int
    force: bool = Field(False, description="Promote even if the gate fails. Requires `reason`.")


class PruneConfig(dg.Config):
    dry_run: bool = False
