"""A task from another package, registered through an entry point and run through the commands."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dentpipe.storage.scans import list_all_scans

pytestmark = pytest.mark.integration

INSPECT_DAGSTER_SCRIPT = """
import json
import dagster as dg
from dentpipe.defs.definitions import defs
from dentpipe.defs.instance import open_instance
from dentpipe.storage.home import Home

graph, key = defs().resolve_asset_graph(), dg.AssetKey("spot_masks")
with open_instance(Home.open()) as instance:
    print(json.dumps({
        "parents": [parent.to_user_string() for parent in graph.get(key).parent_keys],
        "children": [child.to_user_string() for child in graph.get(key).child_keys],
        "partitions": len(instance.get_materialized_partitions(key)),
        "jobs": [run.job_name for run in instance.get_runs()],
    }))
"""
GET_PAGES_SCRIPT = """
import json, sys
from dentpipe.dashboard.app import create_app

print(json.dumps([create_app().test_client().get(path).text for path in sys.argv[1:]]))
"""


@pytest.fixture
def run_python(tmp_path):
    """Install the plugin, and return a function that runs Python with it and parses the JSON output."""
    site_directory = shutil.copytree(Path(__file__).with_name("toy_plugin"), tmp_path / "site")
    plugin_globals = runpy.run_path(site_directory / "dentpipe_spots.py")
    plugin_globals["save_threshold"](plugin_globals["PRETRAINED_DIRECTORY"], 0, [])
    (dist_info_directory := site_directory / "dentpipe_spots-1.0.dist-info").mkdir()
    (dist_info_directory / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: dentpipe-spots\nVersion: 1.0\n"
    )
    (dist_info_directory / "entry_points.txt").write_text(
        "[dentpipe.tasks]\nbright-spots = dentpipe_spots:TASK\n"
    )

    def run_with_plugin(*arguments):
        python_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))
        command, environment = (
            [sys.executable, *map(str, arguments)],
            os.environ | {"PYTHONPATH": python_path},
        )
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return json.loads(process.stdout)

    return run_with_plugin


@pytest.fixture
def labelled_cohort(write_new_xray, tmp_path):
    """Three X-rays, one for training and two for testing, with every pixel above one threshold labelled."""
    directory, threshold = tmp_path / "cohort", None
    (directory / "spots").mkdir(parents=True)
    for image_number in (1, 2, 3):
        pixels = np.array(
            Image.open(write_new_xray(directory / "images" / f"{image_number}.png", image_number))
        )
        threshold = threshold or np.percentile(pixels, 95)
        Image.fromarray((pixels >= threshold).astype(np.uint8)).save(
            directory / "spots" / f"{image_number}.png"
        )
    (directory / "manifest.csv").write_text(
        "file,split\nimages/1.png,train\nimages/2.png,test\nimages/3.png,test"
    )
    return directory


def test_plugin_task_is_predicted_scored_trained_and_shown(
    processed_home, run_python, labelled_cohort, query, tmp_path
):
    def run_command(*arguments):
        return run_python("-m", "dentpipe", *arguments, "--json")

    def list_new_steps():
        return {
            entry.rpartition("-")[0]
            for scan in old_scans
            for entry in scan.reload_entries().entries - scan.entries
        }

    old_scans = [scan for scan in list_all_scans(processed_home) if scan.entries]
    assert run_command("run", labelled_cohort, "--cohort", "spots")["failed"] == 0
    assert list_new_steps() == {"spot_masks", "quality"}
    scores = query(
        processed_home, "select value from scores where model = 'bright-spots' and metric = 'spot_dice'"
    )
    assert len(scores) == 3 and all(0 < value < 0.9 for (value,) in scores)
    assert query(processed_home, "select count(*) from findings where rule = 'many_spots'") == [(5,)]

    assert run_command("train", "bright-spots", "--steps", 1)["version"] == 2
    evaluation = run_command("evaluate", "bright-spots", "--min-patients", 2, "--max-slowdown", 100)
    assert evaluation["passed"] and evaluation["comparisons"][0]["challenger_mean"] == 1
    assert "missing teeth" in {row["dimension"] for row in evaluation["comparisons"]}

    dagster_output = run_python("-c", INSPECT_DAGSTER_SCRIPT)
    assert (
        "tooth_predictions" in dagster_output["parents"] and "caries_masks" not in dagster_output["parents"]
    )
    assert {"quality", "scores"} <= set(dagster_output["children"])
    assert dagster_output["partitions"] == 5 and "train_bright_spots" in dagster_output["jobs"]

    (patient,), *_ = query(processed_home, "select patient_id from scans where cohort = 'spots'")
    paths = (f"/patients/{patient}", "/accuracy?version=bright-spots+v1")
    patient_page, accuracy_page = run_python("-c", GET_PAGES_SCRIPT, *paths)
    assert "Predicted spots" in patient_page and 'data-name="bright-spots"' in patient_page
    assert "bright-spots: Dice" in patient_page and "Labelled scans: 3" in accuracy_page

    (prediction,) = run_command("predict", labelled_cohort / "images" / "1.png", "--out", tmp_path / "out")[
        "predicted"
    ]
    summary = json.loads((Path(prediction["folder"]) / "teeth.json").read_text())
    assert len(summary["spots"]) == len(summary["teeth"]) > 0 and "bright-spots" in summary["weights"]
    assert np.array(Image.open(Path(prediction["folder"]) / "spots.png")).any()
