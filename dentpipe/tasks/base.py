"""The classes that a task implements. They work on arrays and directories, and know nothing of the home."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from dentpipe.training.sample_cache import CacheWindow, SampleCache

if TYPE_CHECKING:
    import numpy as np

    from dentpipe.evaluation.detection import Match
    from dentpipe.evaluation.score import Score
    from dentpipe.imaging.labels import Labels
    from dentpipe.training.loop import Schedule

type Summary = dict[str, Any]


class StepInputs(dict[str, Any]):
    """A `Volume` or `Radiograph` as `scan`, and the outputs of its earlier steps by step name."""

    def __init__(self, scan: Any, has_explicit_orientation: bool = False) -> None:
        self.scan, self.has_explicit_orientation = scan, has_explicit_orientation


class Step[Output](ABC):
    @abstractmethod
    def predict(self, model: Any, inputs: StepInputs) -> Output:
        """Run inference. Raise `UnusableScanError` to quarantine the scan."""

    @abstractmethod
    def save(self, output: Output, directory: Path) -> None:
        """Write the arrays of `output`."""

    @abstractmethod
    def load(self, directory: Path, summary: Summary, label_map: dict[int, int]) -> Output:
        """Invert `save` and `describe`. `label_map` renumbers teeth, and is already applied to `summary`."""

    def describe(self, output: Output) -> Summary:
        """Return the JSON fields for `result.json` and `teeth.json`."""
        return {}

    def draw_previews(self, output: Output, inputs: StepInputs) -> list[np.ndarray]:
        """Return a uint8 image for each of `StepSpec.previews`. None may show more than the dentition."""
        return []

    def to_labels(self, output: Output) -> dict[str, Any]:
        """Return an accepted `output` as training labels, by label kind."""
        return {}


class SubgroupMetric(NamedTuple):
    """Identifies one row of an evaluation."""

    dimension: str
    subgroup: str
    metric: str


class Scorer(ABC):
    @abstractmethod
    def score(self, inputs: StepInputs, labels: Labels) -> tuple[list[Score], list[Match]]:
        """Return one scan's metrics, and its detections matched to the ground truth for cohort curves."""

    def get_subgroups(self, inputs: StepInputs, summary: Summary, scores: list[Score]) -> dict[str, bool]:
        """Return scan attributes, such as `metal`, that split evaluations of this and downstream tasks."""
        return {}

    def score_subgroups(
        self, inputs: StepInputs, labels: Labels, scores: list[Score], metric: str
    ) -> dict[SubgroupMetric, float]:
        """Return further values in [0, 1] for the gate, such as the main `metric` by tooth type."""
        return {}


@dataclass(frozen=True)
class TrainingInputs:
    train: SampleCache[Any]
    validation: Iterable[Any]
    schedule: Schedule
    checkpoint_directory: Path
    training_hashes: list[str]
    """The value of `trained_on` in the new model's config."""

    @property
    def output_directory(self) -> Path:
        return self.checkpoint_directory / "model"


@dataclass
class Trainer(ABC):
    STEP_SECONDS: ClassVar[tuple[float, ...]]
    """The duration of a step of each network on one core with bfloat16, in training order."""
    FINE_TUNING_LEARNING_RATE: ClassVar[float] = 1e-3
    SCRATCH_LEARNING_RATE: ClassVar[float] = 4e-3
    CACHE_WINDOW: ClassVar[CacheWindow] = CacheWindow(initial_size=100, max_size=400)
    MAX_VALIDATION_SCANS: ClassVar[int] = 200
    TUNES_ON_VALIDATION: ClassVar[bool] = False
    ALWAYS_KEEPS_WEIGHTS: ClassVar[bool] = False
    """Whether part of the start model is kept even from scratch, so that its training scans are inherited."""

    start_directory: Path
    """The model to fine-tune. From scratch it is the champion, which may still generate pseudo-labels."""
    from_scratch: bool
    temp_directory: Path
    imagenet_path: Path | None = None

    @abstractmethod
    def build_example(self, inputs: StepInputs, labels: Labels) -> Any:
        """Return one scan's item of `TrainingInputs`. Raise `UnusableScanError` to exclude the scan."""

    @abstractmethod
    def fit(self, data: TrainingInputs) -> None:
        """Train, and write the model to `data.output_directory`."""


def parse_row(row: Summary) -> Summary:
    """Return a JSON row with its lists as tuples."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in row.items()}
