import csv
import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from dentpipe.dashboard.pages.patient import find_scan
from dentpipe.pipeline.outputs import load_output
from dentpipe.pipeline.plan import QUALITY_STEP, SCORES_STEP
from dentpipe.registry.registry import Registry
from dentpipe.storage.reviews import load_accepted_labels, read_review
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.warehouse.build import build_warehouse

NOTE = "<b>=1+1</b> 'x'"
TOOTH_SCORES_SQL = "select scan_id, metric, fdi, value from scores where model != 'caries' order by all"
expect.set_options(timeout=60_000)


def get_scan_status(home, path):
    return find_scan(home, *re.fullmatch(r"/patients/(.*)\?scan=(.*)", path).groups())[0]


@pytest.mark.filterwarnings("ignore:coroutine")  # Dagster finds Playwright's event loop running.
def test_review_updates_checks_marts_and_exports_and_persists_after_promotion(
    processed_home, open_page, labelled_paths, cli, query, tmp_path
):
    home, status = processed_home, get_scan_status(processed_home, labelled_paths["xray"])
    scan, predicted_mask = status.scan.record.content_hash, load_output(status.results[TEETH_STEP]).mask
    for path in home.patients_directory.glob("*/*/quality-*/result.json"):
        findings = [{"rule": "order", "message": "Out of order.", "teeth": [13, 43]}] * (scan in str(path))
        path.write_text(json.dumps(json.loads(path.read_text()) | {"findings": findings}))
    build_warehouse(home)
    assert len(cli("checks", "--json").json["failed_checks"]) == 1
    scores = query(home, TOOTH_SCORES_SQL)
    caries_scores = query(home, "select metric, value from scores where model = 'caries' order by all")

    page = open_page("/review")
    expect(page.locator("#queue tr").nth(1)).to_contain_text("Out of order.")
    page.get_by_role("link", name="Start reviewing").click()
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("alert")).to_contain_text("A rejection requires a note")
    page.locator("svg [data-label='13'] .name").click()
    expect(page.get_by_label("Number of tooth 13")).to_be_focused()
    page.get_by_label("Number of tooth 13").select_option("43")
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_role("alert")).to_contain_text("Two teeth have the number 43")
    page.get_by_label("Number of tooth 43").select_option("13")
    page.get_by_label("Note").fill(NOTE)
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_text("This is the next in the queue")).to_be_visible()
    assert scan not in page.url
    page = open_page("/review")  # Before any rebuild.
    assert page.locator("#queue tr").count() == 1 + 3
    expect(page.get_by_role("cell", name=NOTE)).to_be_visible()

    label = load_accepted_labels(status.scan.reload_entries())
    assert np.array_equal(label.teeth_mask == 43, predicted_mask == 13)
    Registry(home).client.set_registered_model_alias("caries", "champion", "2")
    assert cli("run").code == 0
    corrections_sql = "select predicted_fdi, fdi from teeth where corrected order by 1"
    assert query(home, corrections_sql) == [(13, 43), (43, 13)]
    assert query(home, "select verdict, note, is_current, label_origin from reviews") == [
        ("accepted", NOTE, False, "model-labelled, accepted in review")
    ]
    assert query(home, TOOTH_SCORES_SQL) == scores
    assert (
        query(home, "select metric, value from other_scores where model_version = 1 order by all")
        == caries_scores
    )
    assert query(home, f"from review_queue where scan_id = '{scan}'") == []
    expect(open_page("/accuracy?version=caries+v1").locator(".bar")).to_contain_text("Version 1.")

    assert cli("export", "--out", tmp_path / "out", "--format", "png", "--format", "csv").code == 0
    exported_mask = np.array(Image.open(next((tmp_path / "out").glob(f"*/{scan}/teeth.png"))))
    assert np.array_equal(exported_mask, label.teeth_mask)
    with (tmp_path / "out" / "teeth.csv").open() as file:
        y0_by_fdi = {row["fdi"]: int(row["y0"]) for row in csv.DictReader(file) if row["scan"] == scan}
    assert y0_by_fdi["43"] < y0_by_fdi["13"]


def test_accepted_volume_is_a_training_only_label_until_withdrawn(processed_home, client, query):
    ((patient, scan),) = query(
        processed_home, "select patient_id, scan_id from scans where kind = 'cbct' and label_kinds = []"
    )
    path = f"/patients/{patient}?scan={scan}"
    form_data = {"result_key": get_scan_status(processed_home, path).results[QUALITY_STEP].key}
    assert client.post(path, data=form_data | {"verdict": "accepted", "tooth-13": ""}).status_code == 303
    status = get_scan_status(processed_home, path)
    label_volume, predicted_mask = (
        load_accepted_labels(status.scan).teeth_volume,
        load_output(status.results[TEETH_STEP]).mask,
    )
    assert (label_volume.voxels[predicted_mask.voxels == 13] > 100).all()
    assert status.scan.load_labels() is None and SCORES_STEP not in status.results

    client.post(path, data=form_data | {"verdict": "rejected", "note": "Roots are missing."})
    stored_scan = status.scan.reload_entries()
    assert load_accepted_labels(stored_scan) is None and len(read_review(stored_scan).corrections) == 1
    client.post(path, data={"verdict": "withdrawn"})
    assert not [
        name for name in stored_scan.reload_entries().entries if name.startswith(("review", "accepted"))
    ]


def test_primary_number_can_be_assigned_in_an_xray_only(processed_home, client, labelled_paths):
    path = labelled_paths["xray"]
    form_data = {
        "result_key": get_scan_status(processed_home, path).results[QUALITY_STEP].key,
        "tooth-13": "53",
    }
    assert client.post(path, data=form_data | {"verdict": "corrected"}).status_code == 303
    html = client.get(path).text
    assert "Upper, primary" in html and "<option selected>53</option>" in html
    assert "<option>53</option>" not in client.get(labelled_paths["cbct"]).text


@pytest.mark.parametrize(
    ("origin", "fields", "status"),
    [
        ("https://elsewhere.example", {}, 403),
        ("http://localhost:3000", {}, 403),
        ("null", {}, 403),
        ("", {}, 403),
        ("http://localhost", {"result_key": "stale-key"}, 400),
        ("http://localhost", {"tooth-13": "19"}, 400),
        ("http://localhost", {"tooth-13": "thirteen"}, 400),
        ("http://localhost", {"verdict": "corrected"}, 400),
    ],
)
def test_cross_origin_or_invalid_form_stores_no_review(
    processed_home, client, labelled_paths, origin, fields, status
):
    scan_status = get_scan_status(processed_home, labelled_paths["xray"])
    form_data = {"verdict": "accepted", "result_key": scan_status.results[QUALITY_STEP].key} | fields
    client.environ_base["HTTP_ORIGIN"] = origin
    assert client.post(labelled_paths["xray"], data=form_data).status_code == status
    assert read_review(scan_status.scan.reload_entries()) is None
