"""Repeated ingestion: of a subset of a series, under other paths, or without the manifest."""

import shutil

import pytest

from dentpipe.imaging.digest import compute_content_hash
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_nifti
from dentpipe.ingestion.cohort import open_writer
from dentpipe.ingestion.erasure import add_patient_tombstones
from dentpipe.ingestion.source import ScanSource
from dentpipe.storage.files import write_json
from dentpipe.storage.results import ATTEMPTS_FILENAME
from dentpipe.storage.scans import REVIEW_FILENAME, list_all_scans
from dentpipe_tests import builders as build


def list_hashes(home):
    return [scan.record.content_hash for scan in list_all_scans(home)]


def erase_first_patient(home):
    with open_writer(home) as (writer, _):
        patient = list_all_scans(home)[0].record.patient
        add_patient_tombstones(writer, patient)
        shutil.rmtree(home.patients_directory / patient)
        writer.identities.erase_patient(patient)


@pytest.fixture
def read_paths(monkeypatch):
    paths, original_read_scan = [], ScanSource.read_scan
    monkeypatch.setattr(
        ScanSource, "read_scan", lambda source: paths.append(source.path) or original_read_scan(source)
    )
    return paths


@pytest.mark.parametrize("patient", ["7", ""])
@pytest.mark.parametrize("second_directory", ["may", "june"])
@pytest.mark.parametrize("missing", [(0, 2), (2, 0)], ids=["subset second", "subset first"])
def test_complete_series_supersedes_subset(
    missing, second_directory, patient, ingest, source_directory, home
):
    for directory, missing_count in zip(("may", second_directory), missing, strict=True):
        for path in build.write_series(source_directory / directory, PatientID=patient)[:missing_count]:
            path.unlink()
        ingest()
    assert list_hashes(home) == [compute_content_hash(build.make_volume())]
    has_subset = second_directory == "june" or missing[1] > 0
    assert ["part of a series" in problem["reason"] for problem in ingest().problems] == [True] * has_subset
    assert list_hashes(home) == [compute_content_hash(build.make_volume())]


def test_labelled_subset_is_kept(ingest, source_directory, home):
    build.write_series(source_directory / "a")[-1].unlink()
    write_nifti(Volume(build.make_tooth_labels().voxels[:-1], build.AFFINE), source_directory / "a_seg.nii")
    build.write_series(source_directory / "b")
    assert ingest(scheme="fdi").labelled_count == 1
    assert ingest().unchanged_count == len(list_hashes(home)) == 2


@pytest.mark.parametrize("complete_name", ["a", "c"], ids=["subset second", "subset first"])
def test_subset_with_quarantined_labels_is_kept(complete_name, ingest, source_directory, home):
    build.write_series(source_directory / "b")[-1].unlink()
    write_nifti(Volume(build.make_tooth_labels().voxels[:-1], build.AFFINE), source_directory / "b_seg.nii")
    build.write_series(source_directory / complete_name)
    assert ingest().ingested_count == len(list_hashes(home)) == 2
    assert ingest(scheme="fdi").labelled_count == 1


def test_reviewed_subset_is_kept(ingest, source_directory, home):
    build.write_series(source_directory / "a")[-1].unlink()
    ingest()
    write_json(review_path := list_all_scans(home)[0].directory / REVIEW_FILENAME, {"verdict": "rejected"})
    build.write_series(source_directory / "b")
    ingest()
    assert review_path.exists()


@pytest.mark.parametrize("complete_name", ["a", "c"], ids=["subset second", "subset first"])
def test_subset_is_read_once_and_erased_with_series(
    complete_name, ingest, source_directory, home, read_paths
):
    build.write_series(source_directory / "b", PatientID="")[-1].unlink()
    build.write_series(source_directory / complete_name, PatientID="")
    ingest()
    (source_directory / "manifest.csv").write_text(f"file,patient\n{complete_name},7")
    ingest()
    assert read_paths.count(str(source_directory / "b")) == 1
    erase_first_patient(home)
    assert bytes(source_directory / "b") not in home.identity_database.read_bytes()
    assert (ingest().erased_count, list_hashes(home)) == (2, [])


def test_reingested_failed_series_does_not_replace_subset(ingest, source_directory, home):
    build.write_series(source_directory / "ct")
    ingest()
    build.store_stub_results(home)
    write_json(list_all_scans(home)[0].directory / ATTEMPTS_FILENAME, {"missing": [], "error": "MemoryError"})
    build.write_series(source_directory / "cut")[0].unlink()
    ingest()
    build.write_series(source_directory / "later")
    ingest()
    assert len(list_hashes(home)) == 2


def test_failed_series_is_replaced_by_subset(ingest, source_directory, home):
    slices = build.write_series(source_directory / "ct")
    ingest()
    build.store_stub_results(home)
    write_json(list_all_scans(home)[0].directory / ATTEMPTS_FILENAME, {"missing": [], "error": "MemoryError"})
    slices[0].unlink()
    assert ingest().ingested_count == 1
    assert [scan.record.shape[0] for scan in list_all_scans(home)] == [5]


def test_shorter_series_with_reused_uid_is_distinct(ingest, source_directory, home):
    build.write_series(source_directory / "a", 1, SeriesInstanceUID="1.2.3")
    build.write_series(source_directory / "b", 2, SeriesInstanceUID="1.2.3")[0].unlink()
    build.write_series(source_directory / "c", 3, SeriesInstanceUID="1.2.3")
    assert ingest().ingested_count == len(list_hashes(home)) == 3


def test_reused_path_and_uid_of_other_patient_replaces_nothing(ingest, source_directory, home):
    for seed in (1, 2):
        build.write_dicom_xray(source_directory / "IM1", seed, PatientID=f"P{seed}", SOPInstanceUID="1.2.3")
        ingest()
    assert len(list_hashes(home)) == 2


@pytest.fixture
def mirrored_hashes(ingest, source_directory, home):
    """The hash of an X-ray ingested with an orientation override; `june` has a copy without one."""
    build.write_image(source_directory / "may" / "a.png")
    (source_directory / "may" / "manifest.csv").write_text("file,patient,orientation\na.png,7,RF")
    ingest()
    build.write_image(source_directory / "june" / "a.png")
    return list_hashes(home)


def test_copy_without_orientation_is_quarantined_until_set(mirrored_hashes, ingest, source_directory, home):
    assert ["orientation" in problem["reason"] for problem in ingest().problems] == [True]
    assert list_hashes(home) == mirrored_hashes
    shutil.copy(source_directory / "may" / "manifest.csv", source_directory / "june")
    assert (ingest().duplicate_count, list_hashes(home)) == (1, mirrored_hashes)


def test_orientation_conflict_is_read_once(mirrored_hashes, ingest, source_directory, read_paths):
    assert ingest().quarantined_count == ingest().quarantined_count == 1
    assert read_paths == [str(source_directory / "june" / "a.png")]


def test_orientation_override_can_be_removed(mirrored_hashes, ingest, source_directory, home):
    ingest()
    (source_directory / "may" / "manifest.csv").write_text("file,patient\na.png,7")
    assert not ingest().problems
    (scan,) = list_all_scans(home)
    assert not scan.load().mirrored


def test_erased_scan_is_blocked_without_orientation_override(mirrored_hashes, ingest, home):
    erase_first_patient(home)
    assert ingest().erased_count == 2
    assert mirrored_hashes[0].encode() not in home.identity_database.read_bytes()


def test_subdirectory_reingest_keeps_labels(ingest, source_directory, home):
    build.write_image(source_directory / "images" / "a.png")
    build.write_image(source_directory / "masks" / "a.png", build.LESION_MASK)
    for path in (source_directory / "images", source_directory, source_directory / "images"):
        ingest(path=path)
    assert list_all_scans(home)[0].label_record
