"""Predictions of the X-ray models on the sample sets, cached by weights for the accuracy benchmarks.

Delete the cache directory after changing inference code.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import joblib
import numpy as np
from scipy.stats import bootstrap
from tqdm import tqdm

from dentpipe.errors import UnusableScanError
from dentpipe.resources import compute_weights_hash
from dentpipe.tasks.caries.model import CariesModel
from dentpipe.tasks.caries.result import Caries
from dentpipe.tasks.caries.unet import UNetCariesModel
from dentpipe.tasks.xray_teeth.model import XrayTeethModel
from dentpipe.teeth.result import XrayTeeth
from recipes.xray_datasets import DatasetImage, Split, list_images

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"


@dataclass
class Predictions:
    data_directory: Path
    teeth_directory: Path
    caries_directory: Path
    cache_directory: Path
    split: Split

    @staticmethod
    def create_parser(description: str | None) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data_directory", type=Path)
        parser.add_argument(
            "--teeth", dest="teeth_directory", type=Path, default=MODELS_DIRECTORY / "xray-teeth"
        )
        parser.add_argument(
            "--caries", dest="caries_directory", type=Path, default=MODELS_DIRECTORY / "caries"
        )
        parser.add_argument("--cache", dest="cache_directory", type=Path, default=Path("build/predictions"))
        parser.add_argument("--split", type=Split, default=Split.TEST)
        return parser

    @cached_property
    def teeth_model(self) -> XrayTeethModel:
        return XrayTeethModel.load(self.teeth_directory)

    @cached_property
    def caries_model(self) -> UNetCariesModel:
        return UNetCariesModel.load(self.caries_directory)

    def iter_teeth(self, source: str) -> Iterator[tuple[DatasetImage, XrayTeeth | None]]:
        """Each image of the split with its teeth, or None if the model rejects it."""
        key = compute_weights_hash(self.teeth_directory)
        for image in tqdm(
            list_images(self.data_directory, source, self.split), source, leave=False, disable=None
        ):
            yield image, self._load_or_compute(key, image, self._predict_teeth)

    def iter_caries(self, source: str) -> Iterator[tuple[DatasetImage, XrayTeeth | None, Caries | None]]:
        """Each image with its teeth and lesions of any confidence. The model must be calibrated."""
        settings = {view: replace(value, confidence=0) for view, value in self.caries_model.settings.items()}
        model = CariesModel(replace(self.caries_model, settings=settings))
        key = "-".join(map(compute_weights_hash, (self.teeth_directory, self.caries_directory)))
        for image, teeth in self.iter_teeth(source):
            yield (
                image,
                teeth,
                teeth
                and self._load_or_compute(
                    key,
                    image,
                    lambda image, teeth=teeth: model.predict_caries(image.read_radiograph(), teeth),
                ),
            )

    def _predict_teeth(self, image: DatasetImage) -> XrayTeeth | None:
        try:
            return self.teeth_model.predict_teeth(image.read_radiograph())
        except UnusableScanError:
            return None

    def _load_or_compute[T](self, key: str, image: DatasetImage, compute: Callable[[DatasetImage], T]) -> T:
        path = self.cache_directory / key / image.source / f"{image.path.stem}.joblib"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            joblib.dump(compute(image), path, compress=1)
        return joblib.load(path)


def format_estimate(counts: Sequence[Sequence[float]], statistic: Callable[..., float]) -> str:
    """`statistic` of the column sums of `counts` (a row per image), with its 95% bootstrap interval."""

    def compute_statistic(indices: np.ndarray) -> float:
        return statistic(*np.take(counts, indices, 0).sum(0))

    indices = np.arange(len(counts))
    low, high = bootstrap(
        [indices], compute_statistic, n_resamples=2000, vectorized=False, method="percentile", rng=0
    ).confidence_interval
    return f"{compute_statistic(indices):.3f} ({low:.3f} to {high:.3f})"


def divide_counts(numerator: float, denominator: float) -> float:
    return numerator / max(denominator, 1)
