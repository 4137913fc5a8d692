"""The `champions` asset."""

from pathlib import Path
from typing import Any

import dagster as dg

from dentpipe.defs.constants import CHAMPIONS
from dentpipe.defs.execution import define_job, execute_job, resolve_job
from dentpipe.defs.metadata import build_table
from dentpipe.defs.private_api import DATA_VERSION_TAG
from dentpipe.defs.resources import HomeResource
from dentpipe.storage.champions import ModelSet
from dentpipe.storage.evaluations import read_registry_cache
from dentpipe.storage.files import compute_fingerprint
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_tasks

ASSET_OPTIONS: dict[str, Any] = {"group_name": "models", "code_version": "1"}
EVALUATIONS = "evaluations"
MODEL_KEYS = {name: dg.AssetKey(["models", name.replace("-", "_")]) for name in get_tasks()}


def read_model_card(model_directory: Path) -> dg.MetadataValue:
    path = model_directory / "card.md"
    return dg.MetadataValue.md(path.read_text("utf-8") if path.exists() else "No model card.")


@dg.asset(key=CHAMPIONS, deps=[*MODEL_KEYS.values(), EVALUATIONS], kinds={"mlflow"}, **ASSET_OPTIONS)
def champions_asset(context: dg.AssetExecutionContext, home: HomeResource) -> dg.MaterializeResult:
    """Each model's version with the alias `champion`, copied into the home."""
    from dentpipe.registry.sync import resolve_champions

    champions = resolve_champions(home.open())
    for name, champion in champions.items():
        if not context.instance.get_latest_materialization_event(MODEL_KEYS[name]):  # Trained elsewhere.
            model_card = read_model_card(champion.get_directory(home.open()))
            metadata: dict[str, Any] = {"version": champion.version, "card": model_card}
            context.log_event(dg.AssetMaterialization(MODEL_KEYS[name], metadata=metadata))
    registry_cache = read_registry_cache(home.open())
    return dg.MaterializeResult(
        data_version=dg.DataVersion(_compute_data_version(champions)),
        metadata={
            "champions": build_table([champion.to_dict() for champion in champions.values()]),
            "versions": build_table(registry_cache["versions"]),
            "history": build_table(registry_cache["promotions"]),
        },
    )


sync_models_job = define_job("sync_models", champions_asset, "Register pretrained models; fetch champions.")


def are_champions_materialized(instance: dg.DagsterInstance, champions: ModelSet) -> bool:
    event = instance.get_latest_materialization_event(dg.AssetKey(CHAMPIONS))
    tags = event and event.asset_materialization and event.asset_materialization.tags
    return (tags or {}).get(DATA_VERSION_TAG) == _compute_data_version(champions)


def materialize_champions(home: Home, instance: dg.DagsterInstance, champions: ModelSet) -> None:
    if not are_champions_materialized(instance, champions):
        execute_job(resolve_job(home, sync_models_job, champions_asset), instance)


def _compute_data_version(champions: ModelSet) -> str:
    return compute_fingerprint(*(champion.to_dict() for champion in champions.values()))
