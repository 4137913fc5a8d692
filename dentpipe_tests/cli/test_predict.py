import json
import os

import numpy as np
import pytest
from PIL import Image

from dentpipe.imaging.read import read_scan, read_volume


@pytest.fixture(scope="module")
def predicted(cli, simulated_cohort, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("predicted")
    input_paths = ["images/cbct-001", "images/xray-001.png", "zzcanary-cut.png", "zzcanary-noise.png"]
    return output_directory, cli(
        "predict", *(simulated_cohort / name for name in input_paths), "--out", output_directory, "--json"
    )


def test_unusable_inputs_are_reported_and_others_predicted(predicted):
    output_directory, result = predicted
    assert result.code == 1
    assert "zzcanary-cut.png" in result.err and "zzcanary-noise.png" in result.err
    assert len(result.json["predicted"]) == len(result.json["refused"]) == 2
    assert {
        directory.name: {path.name for path in directory.iterdir()}
        for directory in output_directory.iterdir()
    } == {
        "cbct-001": {
            "teeth.nii.gz",
            "teeth.json",
            "panorama-upper.png",
            "panorama-lower.png",
            "overview.png",
        },
        "xray-001": {"caries.png", "teeth.png", "teeth.json", "overview.png"},
    }


def test_cbct_mask_has_grid_of_scan(predicted, simulated_cohort):
    directory = predicted[0] / "cbct-001"
    scan, mask = read_scan(simulated_cohort / "images" / "cbct-001"), read_volume(directory / "teeth.nii.gz")
    assert (mask.voxels.dtype, mask.voxels.shape) == (np.uint8, scan.voxels.shape)
    np.testing.assert_allclose(mask.affine, scan.affine, atol=1e-3)
    teeth = json.loads((directory / "teeth.json").read_text())["teeth"]
    assert {tooth["label"] for tooth in teeth} == set(np.unique(mask.voxels)) - {0}
    assert Image.open(directory / "panorama-upper.png").size == (640, 320)


def test_xray_masks_match_image_size_and_summary(predicted, simulated_cohort):
    directory = predicted[0] / "xray-001"
    image_size = Image.open(simulated_cohort / "images" / "xray-001.png").size
    teeth_mask, caries_mask = (np.array(Image.open(directory / name)) for name in ("teeth.png", "caries.png"))
    assert teeth_mask.shape == caries_mask.shape == image_size[::-1]
    assert set(np.unique(caries_mask)) <= {0, 255}
    summary = json.loads((directory / "teeth.json").read_text())
    assert {tooth["label"] for tooth in summary["teeth"]} == set(np.unique(teeth_mask)) - {0}
    for lesion in summary["lesions"]:
        x0, y0, x1, y1 = lesion["box"]
        caries_mask[y0:y1, x0:x1] = 0
    assert not caries_mask.any()


def test_predict_and_run_give_same_teeth(predicted, first_run, query):
    stored_rows = query(
        first_run[0], "select kind, label, confidence from teeth semi join scores using (scan_id)"
    )
    summaries = [json.loads(path.read_text()) for path in predicted[0].glob("*/teeth.json")]
    assert sorted(stored_rows) == sorted(
        (scan["kind"], tooth["label"], pytest.approx(tooth["confidence"], abs=0.01))
        for scan in summaries
        for tooth in scan["teeth"]
    )


def test_output_directory_inside_input_is_skipped(cli, write_new_xray, tmp_path):
    write_new_xray(tmp_path / "scan.png")
    for _ in range(2):
        result = cli("predict", tmp_path, "--out", tmp_path / "results", "--json")
        assert (result.code, len(result.json["predicted"])) == (0, 1)


def test_input_without_scans_reports_skipped_files(cli, tmp_path):
    (tmp_path / "scans.rar").write_text("content")
    result = cli("predict", tmp_path / "scans.rar", "--out", tmp_path / "results")
    assert result.code == 1
    assert "No scans were found" in result.err and "unpack it first" in result.err


def test_non_utf8_filename_is_printed(cli, write_new_xray, tmp_path):
    scan = write_new_xray(tmp_path / os.fsdecode("Müller.png".encode("latin-1")))
    result = cli("predict", scan, "--out", tmp_path / "results")
    assert result.code == 0
    assert b"ller.png" in result.out.encode()
