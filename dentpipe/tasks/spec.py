"""The declaration of a task. Importing a spec must not import NumPy, torch, Dagster or MLflow."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from dentpipe.quality.assessment import Assessment
    from dentpipe.quality.findings import QualityCheck
    from dentpipe.tasks.base import Scorer, Step, Trainer

OVERVIEW_FILENAME = "overview.png"


class Modality(StrEnum):
    CBCT = "cbct"
    XRAY = "xray"


@dataclass(frozen=True)
class LazyCallable[R]:
    """A function or class, given as `package.module:name` and imported when it is first called."""

    path: str

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        return pkgutil.resolve_name(self.path)(*args, **kwargs)


class Table(NamedTuple):
    """The list of rows under `name` in a step's summary. `columns` maps row keys to DuckDB types."""

    name: str
    columns: Mapping[str, str]


class LabelKind(NamedTuple):
    """A kind of ground truth, and the metric that the gate compares on scans that have it."""

    name: str
    metric: str


class Metric(NamedTuple):
    """A headline metric. The `accuracy` cohort check fails if its mean is below `minimum`."""

    name: str
    title: str
    minimum: float | None = None


class MaskClass(NamedTuple):
    """One value of an exported mask, with its SNOMED CT code and meaning, and an RGB colour in [0, 1]."""

    title: str
    snomed_code: str
    snomed_meaning: str
    colour: tuple[float, float, float]


class MaskExport(NamedTuple):
    """Exports the output's `mask` as `<name>.<extension>`. `classes=None` means tooth labels."""

    name: str
    formats: tuple[str, ...]
    classes: Mapping[int, MaskClass] | None = None


@dataclass(frozen=True, kw_only=True)
class StepSpec:
    """One cached stage. `name` is its Dagster asset, its dbt source and its result directories' prefix."""

    name: str
    description: str
    implementation: LazyCallable[Step]
    version: str = "1"
    """Part of the cache key: increment it when the step's code gives different results."""
    table: Table | None = None
    previews: tuple[str, ...] = ()
    """The PNG files of `Step.draw_previews`, which Dagster shows and `dentpipe predict` writes."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskSpec:
    """A model family. `name` is its registered model in MLflow and the MODEL argument of commands."""

    name: str
    description: str
    modality: Modality
    upstream: tuple[str, ...] = ()
    """The tasks whose outputs its steps read."""
    pretrained: tuple[Path, ...]
    """Model directories to register. The first is the default, and the champion of a new home."""
    predictor: LazyCallable[Any]
    """Loads a model directory. The steps receive its return value as `model`."""
    steps: tuple[StepSpec, ...]
    """In order; each reads the previous one, and the last gives the task's output."""
    label_kinds: tuple[LabelKind, ...]
    """Most complete first."""
    metrics: tuple[Metric, ...]
    """The first two range from 0 to 1, and higher is better."""
    scorer: LazyCallable[Scorer]
    trainer: LazyCallable[Trainer]
    accepts_imagenet: bool = False
    check: LazyCallable[Assessment] | None = None
    """Called with `StepInputs`. Its measures and findings are stored in the scan's `quality` result."""
    rules: Mapping[str, QualityCheck] = field(default_factory=dict)
    """The rules that `check` reports besides those in `quality.findings`, each with its check."""
    export: MaskExport | None = None

    @property
    def output_step(self) -> StepSpec:
        return self.steps[-1]

    def accepts_labels(self, kinds: list[str]) -> bool:
        return any(kind.name in kinds for kind in self.label_kinds)
