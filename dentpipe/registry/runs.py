"""MLflow runs: the record of one training, evaluation or registration."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from PIL import Image

from dentpipe.errors import DentpipeError

EXAMPLES_KEY = "examples"


@contextmanager
def translate_mlflow_errors() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise DentpipeError(f"An MLflow operation failed: {error.message}") from error


@dataclass(frozen=True)
class MlflowRun:
    client: MlflowClient
    id: str

    @contextmanager
    def open(self) -> Iterator[MlflowRun]:
        """Set the status to RUNNING, and on exit to FINISHED, FAILED or KILLED."""
        status = "KILLED"
        with translate_mlflow_errors():
            self.client.update_run(self.id, "RUNNING")
            try:
                yield self
                status = "FINISHED"
            except Exception:
                status = "FAILED"
                raise
            finally:
                self.client.set_terminated(self.id, status)

    def is_active(self) -> bool:
        try:
            return self.client.get_run(self.id).info.lifecycle_stage == "active"
        except MlflowException:
            return False

    def set_tags(self, tags: Mapping[str, object]) -> None:
        for name, value in tags.items():
            self.client.set_tag(self.id, name, value)

    def log_parameters(self, parameters: Mapping[str, object]) -> None:
        self.client.log_batch(self.id, params=[Param(name, str(value)) for name, value in parameters.items()])

    def log_metrics(self, metrics: Mapping[str, float | None]) -> None:
        self.log_metric_series((name, 0, value) for name, value in metrics.items() if value is not None)

    def log_metric_series(self, points: Iterable[tuple[str, int, float]]) -> None:
        """Log the finite values of (name, step, value) `points`."""
        now_ms = round(1000 * time.time())
        metrics = [Metric(name, value, now_ms, step) for name, step, value in points if math.isfinite(value)]
        with translate_mlflow_errors():
            self.client.log_batch(self.id, metrics)

    def log_examples(self, images: Mapping[str, Mapping[str, Path]]) -> None:
        """Log named images by scan hash. The hashes are also a tag, so that erasure can find the run."""
        self.set_tags({EXAMPLES_KEY: " ".join(images)})
        for scan, paths in images.items():
            for name, path in paths.items():
                with Image.open(path) as image:
                    self.client.log_image(self.id, image, f"{EXAMPLES_KEY}/{scan}/{name}.png")

    def erase_examples(self, scan: str) -> None:
        repository = get_artifact_repository(self.client.get_run(self.id).info.artifact_uri)
        if repository.list_artifacts(f"{EXAMPLES_KEY}/{scan}"):
            repository.delete_artifacts(f"{EXAMPLES_KEY}/{scan}")
