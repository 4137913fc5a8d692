import json
import os
import shutil
import subprocess
import sys

import pytest

from dentpipe.errors import DentpipeError
from dentpipe.registry.location import get_tracking_uri
from dentpipe.registry.registry import Registry
from dentpipe.resources import compute_weights_hash
from dentpipe.tasks.registry import get_tasks


def test_new_home_registers_pretrained_models(processed_home, models):
    registry = Registry(processed_home)
    champions = {
        name: (model.version, model.weights_hash) for name, model in registry.sync_champions().items()
    }
    assert champions == {name: (1, compute_weights_hash(models / name)) for name in get_tasks()}
    caries_hashes = [model.weights_hash for model in registry.list_versions("caries")]
    assert caries_hashes == [
        compute_weights_hash(models / "caries"),
        compute_weights_hash(models / "caries-fcm"),
    ]
    assert not [path for path in processed_home.root.rglob("*") if path.suffix in (".pkl", ".pth", ".pt")]


def test_alias_set_in_mlflow_becomes_champion(processed_home):
    Registry(processed_home).client.set_registered_model_alias("caries", "champion", "2")
    assert Registry(processed_home).sync_champions()["caries"].version == 2


def test_copied_home_reads_own_artifacts_and_detects_modification(processed_home):
    shutil.rmtree(processed_home.models_directory)
    for config in processed_home.root.glob("mlflow/**/bundle/config.json"):
        config.write_text(config.read_text() + " ")
    with pytest.raises(DentpipeError, match="have been changed"):
        Registry(processed_home).sync_champions()


def test_register_is_idempotent_and_lists_versions_by_training_scan(processed_home, models, tmp_path):
    directory = shutil.copytree(models / "caries-fcm", tmp_path / "tuned")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"trained_on": ["a-scan"]}))
    registry = Registry(processed_home)
    version = registry.register_version(directory, {})
    assert version.version == 3
    assert registry.register_version(directory, {}) == version
    assert registry.list_versions_trained_on(["a-scan", "another"]) == [version]


def test_each_champion_predicts_through_pyfunc_in_subprocess(first_run, simulated_cohort, query):
    home, _ = first_run
    script = """
import json, sys, mlflow
pairs = zip(sys.argv[1::2], sys.argv[2::2])
summaries = [mlflow.pyfunc.load_model(f"models:/{name}@champion").predict([path])[0] for name, path in pairs]
print(json.dumps([[result["kind"], len(result["teeth"])] for result in summaries]))
"""
    xray_path, cbct_path = (
        simulated_cohort / "images" / "xray-001.png",
        simulated_cohort / "images" / "cbct-001",
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, "caries", xray_path, "xray-teeth", xray_path, "cbct-teeth", cbct_path],
        env=os.environ | {"MLFLOW_TRACKING_URI": get_tracking_uri(home)},
    )
    teeth = dict(query(home, "select kind, teeth from scans where len(label_kinds) > 0"))
    assert json.loads(output) == [[kind, teeth[kind]] for kind in ("xray", "xray", "cbct")]


def test_copied_home_relocates_every_artifact_uri(processed_home):
    client = Registry(processed_home).client
    experiment, versions = client.get_experiment_by_name("dentpipe"), client.search_model_versions()
    uris = [
        experiment.artifact_location,
        *(run.info.artifact_uri for run in client.search_runs([experiment.experiment_id])),
        *(version.source for version in versions),
        *(client.get_model_version_download_uri(version.name, version.version) for version in versions),
    ]
    assert len(uris) == 1 + 3 * len(versions) > 1
    assert all(uri.startswith(processed_home.mlflow_artifacts_directory.as_uri()) for uri in uris)
