"""The directories of unfinished training runs, from which the same command resumes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from dentpipe.errors import DentpipeError
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.files import list_entries, remove_directory
from dentpipe.storage.home import Home
from dentpipe.storage.records import Record


class UnregisteredVersion(ModelVersion):
    """Weights without a registry version. They are stored with their checkpoints, and deleted with them."""

    checkpoint_directory: Path

    def get_directory(self, home: Home) -> Path:
        return self.checkpoint_directory / self.weights_hash


class TrainingProgress(Record):
    mlflow_run_id: Annotated[str, Field(alias="run")]
    scan_hashes: Annotated[list[str], Field(alias="scans")]
    elapsed_seconds: Annotated[float, Field(alias="seconds")] = 0
    skipped_steps: Annotated[int, Field(alias="skipped")] = 0
    exclusion_reasons: Annotated[dict[str, str | None], Field(alias="reached")] = Field(default_factory=dict)
    """For each scan that has been read, why it was excluded, or None."""


@dataclass(frozen=True)
class Checkpoint:
    directory: Path

    @property
    def progress_path(self) -> Path:
        return self.directory / "progress.json"

    def get_fit_directory(self, name: str) -> Path:
        return self.directory / name

    def check_exists(self) -> None:
        """Raise if the checkpoint was erased, after deleting anything that was written to it since."""
        if not self.progress_path.exists():
            remove_directory(self.directory)
            raise DentpipeError(
                "A training scan was erased or replaced, and the checkpoints with it. Train again."
            )


def get_checkpoint(home: Home, name: str) -> Checkpoint:
    return Checkpoint(home.training_directory / name)


def list_checkpoints(home: Home) -> list[Checkpoint]:
    return [get_checkpoint(home, name) for name in list_entries(home.training_directory)]


def remove_checkpoints(home: Home, content_hashes: Collection[str]) -> None:
    """Delete the checkpoints that were trained on any of `content_hashes`. An active run then stops."""
    for checkpoint in list_checkpoints(home):
        progress = TrainingProgress.read(checkpoint.progress_path)
        if progress is None or set(progress.scan_hashes).intersection(content_hashes):
            remove_directory(checkpoint.directory)
