"""Pretrained versions that an upgrade has brought, and that wait for a promotion. Needs no MLflow."""

from dataclasses import dataclass

from dentpipe.resources import compute_weights_hash
from dentpipe.storage.champions import read_champions
from dentpipe.storage.evaluations import read_registry_cache
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_tasks


@dataclass(frozen=True)
class PretrainedUpdate:
    model: str
    version: int | None
    """None until a sync registers it."""
    champion: int
    command: str

    def __str__(self) -> str:
        summary = f"A newer pretrained {self.model} model is waiting to replace version {self.champion}."
        if self.version is None:
            return f"{summary} `{self.command}` registers it and shows its version."
        return (
            f"{summary} `{self.command}` promotes it. With labelled scans, "
            f"run `dentpipe evaluate {self.model} {self.version}` first."
        )


def list_pretrained_updates(home: Home) -> list[PretrainedUpdate]:
    """Return an update for each task whose default pretrained model has never been the champion."""
    champions, cache, updates = read_champions(home), read_registry_cache(home), []
    versions = {(row["model"], row["weights"]): row["version"] for row in cache["versions"]}
    promoted_versions = {(row["model"], row["to_version"]) for row in cache["promotions"]}
    for name in [name for name in get_tasks() if name in champions]:
        weights_hash = compute_weights_hash(get_tasks()[name].pretrained[0])
        version = versions.get((name, weights_hash))
        if weights_hash != champions[name].weights_hash and (name, version) not in promoted_versions:
            command = f"dentpipe promote {name} {version}" if version else f"dentpipe models {name}"
            updates.append(PretrainedUpdate(name, version, champions[name].version, command))
    return updates
