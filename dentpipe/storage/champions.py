"""The champion of each task. The registry copies them into the home, so that inference needs no MLflow."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from dentpipe.storage.files import read_json, write_json
from dentpipe.storage.home import Home
from dentpipe.storage.records import Record


class ModelVersion(Record):
    name: str
    version: int
    weights_hash: Annotated[str, Field(alias="weights")]

    def get_directory(self, home: Home) -> Path:
        return home.get_model_directory(self.weights_hash)

    def read_training_hashes(self, home: Home) -> list[str]:
        """Return the content hashes of the scans that this version and its ancestors were trained on."""
        return read_json(self.get_directory(home) / "config.json")["trained_on"]


type ModelSet = dict[str, ModelVersion]


def read_champions(home: Home) -> ModelSet:
    return {row["name"]: ModelVersion.from_stored(row) for row in read_json(home.champions_path) or []}


def write_champions(home: Home, champions: ModelSet) -> None:
    write_json(home.champions_path, [version.to_stored() for version in champions.values()])
