"""The command line that the X-ray recipes share."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
from safetensors.torch import load_file
from torch import nn

from dentpipe.imaging.digest import compute_content_hash
from dentpipe.networks.bundle import WEIGHTS_FILE, read_config
from dentpipe.training.loop import Schedule
from recipes.xray_datasets import DatasetImage, Split, list_images


@dataclass(frozen=True)
class RecipeOptions:
    data_directory: Path
    start_directory: Path
    output_directory: Path
    checkpoint_directory: Path
    step_factor: float
    worker_count: int

    @classmethod
    def parse(cls, description: str | None, model_directory: Path) -> Self:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data_directory", type=Path)
        parser.add_argument("start_directory", type=Path)
        parser.add_argument("--out", dest="output_directory", type=Path, default=model_directory)
        default_directory = Path("build", model_directory.name)
        parser.add_argument(
            "--checkpoints", dest="checkpoint_directory", type=Path, default=default_directory
        )
        parser.add_argument("--step-factor", type=float, default=1, help="Multiplies every step count.")
        parser.add_argument("--workers", dest="worker_count", type=int, default=0, help="For a GPU.")
        cv2.setNumThreads(0)  # Its thread pool does not survive the fork of a worker.
        return cls(**vars(parser.parse_args()))

    def list_images(self, sources: Iterable[str], split: Split) -> list[DatasetImage]:
        return [image for source in sources for image in list_images(self.data_directory, source, split)]

    def adjust_schedule(self, schedule: Schedule) -> Schedule:
        step_count = max(round(schedule.steps * self.step_factor), 1)
        return replace(schedule, steps=step_count, worker_count=self.worker_count)

    def load_start_weights(self, network: nn.Module) -> None:
        """Load the start model into `network`. Output channels that it lacks keep their initial weights."""
        state_dict = network.state_dict()
        for name, tensor in load_file(self.start_directory / WEIGHTS_FILE).items():
            state_dict[name][tuple(map(slice, tensor.shape))] = tensor

    def list_training_hashes(self, images: list[DatasetImage]) -> list[str]:
        """The content hashes of `images` and of all that the start model was trained on."""
        hashes = {compute_content_hash(image.read_radiograph()) for image in images}
        return sorted(hashes.union(read_config(self.start_directory)["trained_on"]))
