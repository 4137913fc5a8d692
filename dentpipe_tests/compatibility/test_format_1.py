"""A home written by commit 088abf0 opens complete, with the same pseudonyms and nothing recomputed.

`write_format_1.py` describes the home. Its weights are stubs, so a recomputed result would differ.
"""

import json
import shutil
import tarfile
from pathlib import Path

import dagster as dg
import duckdb
import pydicom
import pytest
from PIL import Image

from dentpipe.dashboard.app import create_app

pytestmark = pytest.mark.integration

IGNORED_COLUMNS = {"model_versions": {"role"}}
"""A newer pretrained model is registered as the challenger."""


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The extracted archive, with its `home` as DENTPIPE_HOME."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "home"))
    return tmp_path


@pytest.fixture
def expected(root):
    return json.loads((root / "expected.json").read_text())


def snapshot_patient_files(root):
    paths = (root / "home" / "patients").rglob("*")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths if path.is_file()}


def read_table(root, name, columns):
    with duckdb.connect() as connection:
        connection.execute(f"attach '{root}/home/warehouse.duckdb' as warehouse (read_only)")
        connection.execute("set timezone = 'UTC'")
        rows = connection.sql(f"select to_json(t) from warehouse.{name} t").fetchall()
    return [{column: json.loads(row)[column] for column in columns} for (row,) in rows]


def run_json(cli, *arguments):
    result = cli(*arguments, "--json")
    assert result.code == 0, result.out + result.err
    return result.json


def test_run_recomputes_nothing_and_rebuilds_the_same_warehouse(root, expected, cli, monkeypatch):
    file_snapshot = snapshot_patient_files(root)
    (root / "home" / "warehouse.duckdb").unlink()
    report = run_json(cli, "run")
    assert (report["processed"], report["failed"], report["quarantined"]) == (0, 0, 2)
    assert snapshot_patient_files(root) == file_snapshot

    for name, rows in expected["tables"].items():
        columns = rows[0].keys() - IGNORED_COLUMNS.get(name, set())
        actual_rows = read_table(root, name, columns)
        for row in rows:
            assert {column: row[column] for column in columns} in actual_rows, name
        assert len(actual_rows) == len(rows) or name == "model_versions", name

    client = create_app().test_client()
    scan_rows = expected["tables"]["scans"]
    paths = [f"/patients/{scan['patient_id']}?scan={scan['scan_id']}" for scan in scan_rows]
    page_responses = [client.get(path) for path in ("/", "/accuracy", "/models", *paths)]
    assert {page.status_code for page in page_responses} == {200}
    assert "A newer pretrained caries model" in client.get("/models").text
    assert sum("Unsure</textarea>" in page.text for page in page_responses) == 1

    monkeypatch.setenv("DAGSTER_HOME", str(root / "home" / "dagster"))
    with dg.DagsterInstance.get() as instance:
        assert set(instance.get_dynamic_partitions("patients")) == {scan["patient_id"] for scan in scan_rows}
        assert instance.get_runs_count(dg.RunsFilter(job_name="train_caries")) == 1


def test_identities_uids_and_the_tombstone_are_unchanged(root, expected, cli):
    for patient_id, expected_lookup in expected["lookups"].items():
        assert run_json(cli, "lookup", patient_id) == expected_lookup

    run_json(cli, "export", "--out", root / "export", "--format", "seg")
    for name, uid in expected["export_uids"].items():
        assert pydicom.dcmread(root / "export" / name).SOPInstanceUID == uid

    file_snapshot = snapshot_patient_files(root)
    report = run_json(cli, "run", root / "sources", "--cohort", "north")
    assert (report["processed"], report["intake"]["taken"], report["intake"]["forgotten"]) == (0, 0, 1)
    assert snapshot_patient_files(root).keys() == file_snapshot.keys()

    with Image.open(root / "sources" / "images" / "xray-0.png") as image:
        (root / "new").mkdir()
        image.resize((image.width + 10, image.height)).save(root / "new" / "xray.png")
    (root / "new" / "manifest.csv").write_text("file,patient\nxray.png,TRAIN\n")
    assert run_json(cli, "run", root / "new", "--cohort", "north")["failed"] == 0
    (match,) = run_json(cli, "lookup", "TRAIN")["matches"]
    assert match["pseudonym"] == expected["lookups"]["TRAIN"]["matches"][0]["pseudonym"]
    assert len(match["scans"]) == 2


def test_trained_version_is_fetched_from_mlflow_and_promoted(root, expected, cli):
    (trained_version,) = [row for row in expected["tables"]["model_versions"] if row["parent_version"]]
    shutil.rmtree(root / "home" / "models" / trained_version["weights_hash"])
    run_json(cli, "promote", "caries", trained_version["model_version"], "--force", "--reason", "A test")
    file_snapshot = snapshot_patient_files(root)
    report = run_json(cli, "run")
    new_steps = {
        path.parent.name.split("-")[0] for path in snapshot_patient_files(root).keys() - file_snapshot.keys()
    }
    assert (report["failed"], new_steps) == (0, {"caries_masks", "quality", "scores"})
    assert run_json(cli, "rollback", "caries")["stale_patients"] == 0


def test_stored_champions_load_and_predict(root, cli):
    patients = root / "home" / "patients"
    first_xray, *_, last_xray = sorted({path.parent for path in patients.glob("*/*/caries_masks-*")})
    removed_paths = [
        *patients.glob("*/*/panoramas-*"),
        *first_xray.glob("tooth_predictions-*"),
        *last_xray.glob("caries_masks-*"),
    ]
    for directory in removed_paths:
        shutil.rmtree(directory)
    assert run_json(cli, "run")["failed"] == 0
    # A stub may reject a scan, but only after its weights have loaded.
    recomputed_paths = [
        path for path in removed_paths if path.exists() or path.with_suffix(".refused").exists()
    ]
    assert [path.name.split("-")[0] for path in recomputed_paths] == [
        "panoramas",
        "tooth_predictions",
        "caries_masks",
    ]
