"""The pyfunc loader that each MLmodel file names. A model maps scan paths to their `teeth.json`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from dentpipe.errors import DentpipeError
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.volume import Volume
from dentpipe.prediction import Predictor
from dentpipe.tasks.registry import get_task
from dentpipe.tasks.spec import Modality


class ScanModel:
    """One registered version. Other tasks of the modality use their default pretrained models."""

    def __init__(self, model_directory: Path) -> None:
        self.name = json.loads((model_directory / "config.json").read_text())["model"]
        self.predictor = Predictor({self.name: model_directory})

    def predict(self, model_input: Any) -> list[dict[str, Any]]:
        """`model_input` is a path, a list of paths, or a table with one column of paths."""
        return [self._predict_scan(Path(path)) for path in np.ravel(model_input)]

    def _predict_scan(self, path: Path) -> dict[str, Any]:
        scan = read_scan(path)
        if isinstance(scan, Volume) != ((modality := get_task(self.name).modality) == Modality.CBCT):
            raise DentpipeError(f"{self.name} expects a scan of modality '{modality}'.")
        return self.predictor.predict(scan)


def _load_pyfunc(data_path: str) -> ScanModel:
    """MLflow's entry point."""
    return ScanModel(Path(data_path))
