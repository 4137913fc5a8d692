"""Label kinds that a task declares beyond the built-in ones."""

from copy import replace

import numpy as np
import pytest

from dentpipe.imaging.orientation import reorder_axes
from dentpipe.imaging.write import write_nifti
from dentpipe.ingestion.labels import names
from dentpipe.storage.scans import list_all_scans
from dentpipe.tasks.registry import get_task
from dentpipe.tasks.spec import LabelKind
from dentpipe_tests import builders as build

SPOTS = build.TOOTH_MASK * np.uint8(3)


@pytest.fixture(autouse=True)
def spots_task(monkeypatch):
    task = replace(get_task("caries"), label_kinds=(LabelKind("spots", "dice"),))
    monkeypatch.setattr(names, "get_tasks", lambda: {"spots": task})


def test_mask_image_is_rotated_upright_and_merged(source_directory, ingest, home):
    pixels = np.rot90(build.make_pixels())
    build.write_dicom_xray(
        source_directory / "images" / "a.dcm", values=pixels, PatientOrientation=["F", "R"]
    )
    build.write_image(source_directory / "spots" / "a.png", np.rot90(SPOTS))
    build.write_image(source_directory / "caries" / "a.png", np.rot90(build.LESION_MASK))
    assert ingest().problems == []
    (scan,) = list_all_scans(home)
    assert scan.label_kinds == ["caries", "spots"]
    np.testing.assert_array_equal(scan.load_labels().masks["spots"], SPOTS)


def test_mask_volume_is_reordered_to_scan_axes(source_directory, ingest, home):
    build.write_series(source_directory / "images" / "ct")
    (source_directory / "spots").mkdir()
    write_nifti(reorder_axes(build.make_tooth_labels(), "RAI"), source_directory / "spots" / "ct.nii")
    assert ingest().problems == []
    labels = list_all_scans(home)[0].load_labels()
    np.testing.assert_array_equal(labels.masks["spots"], build.make_tooth_labels().voxels)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (SPOTS[1:], "not aligned"),
        (SPOTS * np.uint16(100), "0 to 255"),
        (SPOTS[..., None] * np.uint8([1, 0, 0]), "RGB"),
    ],
)
def test_invalid_mask_is_quarantined(values, reason, source_directory, ingest):
    build.write_image(source_directory / "images" / "a.png")
    build.write_image(source_directory / "spots" / "a.png", values)
    assert reason in ingest().problems[0]["reason"]


def test_directory_without_sibling_images_contains_scans(source_directory, ingest):
    build.write_image(source_directory / "spots" / "a.png")
    assert ingest().ingested_count == 1
