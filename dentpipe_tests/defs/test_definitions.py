import json
import os
import subprocess
import sys

import dagster as dg
import pytest

from dentpipe.defs.definitions import defs

pytestmark = pytest.mark.integration

LOAD_SCRIPT = """
import gc, json, os, sys
import dagster

def get_process_state():
    os.umask(umask := os.umask(0))
    return [dict(os.environ), os.getcwd(), umask, gc.get_threshold()]

before = get_process_state()
from dentpipe.defs.definitions import defs
dagster.Definitions.validate_loadable(defs())
print(json.dumps([before, get_process_state(), list(sys.modules)]))
"""

PLUGIN_MODULE = """
from copy import replace
from dentpipe.tasks.caries.spec import TASK as CARIES
from dentpipe.tasks.spec import Table

STEP = replace(CARIES.output_step, name="implant_masks", table=Table("implants", {"box": "integer[]"}))
TASK = replace(CARIES, name="implant-sites", upstream=("caries",), steps=(STEP,), check=None)
"""
GRAPH_SCRIPT = """
import json
from dentpipe.defs.definitions import defs

nodes = defs().resolve_asset_graph().asset_nodes
parents = {node.key.to_user_string(): [key.to_user_string() for key in node.parent_keys] for node in nodes}
print(json.dumps([parents, [job.name for job in defs().jobs]]))
"""


@pytest.fixture
def definitions(tmp_path, monkeypatch):
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "home"))
    return defs()


def test_loading_definitions_has_no_side_effects(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    environment |= {"DENTPIPE_HOME": str(tmp_path / "home"), "HOME": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", LOAD_SCRIPT], cwd=tmp_path, env=environment)
    before, after, modules = json.loads(output)
    assert after == before
    assert list(tmp_path.iterdir()) == []
    assert not {"dbt", "duckdb", "mlflow", "torch"} & set(modules)


def test_documented_job_and_op_names_exist(definitions):
    expected_ops = {
        "train_cbct_teeth": "models__cbct_teeth",
        "train_xray_teeth": "models__xray_teeth",
        "train_caries": "models__caries",
        "evaluate_model": "evaluations",
        "promote_model": "promote",
        "rollback_model": "rollback",
        "prune_results": "prune",
    }
    for job, op in expected_ops.items():
        assert [node.name for node in definitions.resolve_job_def(job).nodes] == [op]
    other_jobs = {"catch_up", "process_patient", "sync_models", "build_warehouse", "check_cohorts"}
    assert {job.name for job in definitions.jobs} == other_jobs | expected_ops.keys()


@pytest.mark.parametrize(
    ("asset", "expected"),
    [
        ("tooth_predictions", {"raw_scans", "panoramas", "champions"}),
        ("caries_masks", {"raw_scans", "tooth_predictions", "champions"}),
        ("quality", {"tooth_predictions", "caries_masks"}),
        ("scores", {"tooth_predictions", "caries_masks", "labels"}),
        ("warehouse/stg_caries_masks", {"caries_masks"}),
        ("warehouse/stg_versions", {"champions"}),
    ],
)
def test_asset_dependencies(definitions, asset, expected):
    node = definitions.resolve_asset_graph().get(dg.AssetKey.from_user_string(asset))
    assert {key.to_user_string() for key in node.parent_keys} == expected


def test_entry_point_task_gets_assets_job_mart_and_cli_choice(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(PLUGIN_MODULE)
    (metadata_directory := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[dentpipe.tasks]\nimplants = plugin:TASK\n")
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "home"))
    asset_parents, jobs = json.loads(
        subprocess.check_output([sys.executable, "-c", GRAPH_SCRIPT], cwd=tmp_path)
    )
    assert set(asset_parents["implant_masks"]) == {"caries_masks", "raw_scans", "champions"}
    assert (
        "implant_masks" in asset_parents["scores"] and "implant_masks" in asset_parents["warehouse/implants"]
    )
    assert "models/implant_sites" in asset_parents["champions"] and "train_implant_sites" in jobs
    command = [sys.executable, "-m", "dentpipe", "train", "implant-sites", "--help"]
    assert (
        "implant-sites" in subprocess.check_output(command, cwd=tmp_path, text=True).partition("One of:")[2]
    )
