import errno
import os
import shutil
import time

import numpy as np
import pytest
import SimpleITK
from hypothesis import example, given
from hypothesis import strategies as st
from pydicom import uid

from dentpipe.errors import DentpipeError
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series, write_nifti
from dentpipe.ingestion import discovery, source
from dentpipe.ingestion.cohort import ingest_cohort, open_writer
from dentpipe.ingestion.erasure import add_patient_tombstones, resolve_pseudonym
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.lookup import look_up_patients
from dentpipe.pipeline.plan import QUALITY_STEP
from dentpipe.pipeline.reviews import submit_review
from dentpipe.pipeline.status import get_scan_status
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import write_json
from dentpipe.storage.home import Home
from dentpipe.storage.quarantine import read_quarantine_records
from dentpipe.storage.results import RESULT_FILENAME
from dentpipe.storage.reviews import Verdict, load_accepted_labels
from dentpipe.storage.scans import list_all_scans
from dentpipe_tests import builders as build


def list_records(home):
    return [scan.record for scan in list_all_scans(home)]


def look_up(home, name):
    with IdentityStore(home) as identity_store:
        return look_up_patients(identity_store, str(name))


def test_repeated_ingest_reads_only_new_files(ingest, source_directory, tmp_path, monkeypatch):
    build.write_series(source_directory / "ct")
    build.truncate_file(build.write_image(source_directory / "cut.png"), 100)
    build.write_image(tmp_path / "set" / "images" / "a.png", seed=1)
    build.write_image(tmp_path / "set" / "masks" / "a.png", build.make_pixels() > 200)
    shutil.make_archive(source_directory / "set", "zip", tmp_path / "set")
    first_report = ingest()
    assert (first_report.ingested_count, first_report.labelled_count, first_report.quarantined_count) == (
        2,
        1,
        1,
    )

    with monkeypatch.context() as patch:
        for patch_target, reader_name in (
            (discovery, "read_file_metadata"),
            (source.ScanSource, "read_scan"),
            (source.SourceFile, "get_local_path"),
        ):
            patch.setattr(patch_target, reader_name, lambda *_: pytest.fail("read again"))
        second_report = ingest()
    assert (second_report.ingested_count, second_report.unchanged_count, second_report.problems) == (
        0,
        2,
        first_report.problems,
    )
    build.write_image(source_directory / "new.png", seed=2)
    assert ingest().ingested_count == 1


def test_duplicates_are_stored_once_under_patient_id(ingest, source_directory, home):
    write_nifti(build.make_volume(), source_directory / "a.nii.gz")
    ingest()
    build.write_series(source_directory / "b", PatientID="7")
    build.write_series(source_directory / "c", PatientID="7")
    write_nifti(build.make_volume(), source_directory / "d.nii")
    assert ingest().duplicate_count == 2
    (record,) = list_records(home)
    assert len(look_up(home, "7")[0].scans[record.content_hash]) == 4


def test_reassigned_scan_keeps_review_and_labels(ingest, source_directory, home):
    build.write_image(source_directory / "first" / "images" / "a.png")
    build.write_image(source_directory / "first" / "masks" / "a.png", build.LESION_MASK)
    ingest()
    build.store_stub_results(home)
    status = get_scan_status(list_all_scans(home)[0], read_champions(home))
    quality_result = status.results[QUALITY_STEP]
    write_json(quality_result.directory / RESULT_FILENAME, {"findings": []})
    submit_review(status, Verdict.ACCEPTED, result_key=quality_result.key, numbers={36: 37})
    shutil.rmtree(source_directory / "first")
    build.write_dicom_xray(source_directory / "b.dcm", PatientID="7")
    ingest()
    (scan,) = list_all_scans(home)
    assert scan.record.patient == look_up(home, "7")[0].pseudonym
    assert set(load_accepted_labels(scan).boxes) == {37}
    np.testing.assert_array_equal(scan.load_labels().caries, build.LESION_MASK)


def test_pseudonym_depends_on_site_and_home(ingest, source_directory, home):
    for seed, directory in enumerate("abc"):
        build.write_dicom_xray(source_directory / directory / "x.dcm", seed, PatientID="7")
    north_patients, south_patients = (
        ingest("north", source_directory / "a").patients,
        ingest("south", source_directory / "b").patients,
    )
    assert north_patients != south_patients
    assert ingest("north-2025", source_directory / "c", site="North").patients == north_patients
    assert ingest("north-2025", source_directory / "c").patients == north_patients
    assert [identity.site for identity in look_up(home, "7")] == ["north", "south"]
    assert (
        ingest_cohort(Home.open(home.root.with_name("other")), source_directory / "a", "north").patients
        != north_patients
    )


@pytest.mark.parametrize(
    "placeholder",
    [
        "NOID",
        "anonymous",
        "",
        " Anonymized ",
        "N/A",
        "0000",
        "no_id",
        "Unknown",
        "Anonyme",
        "ANÓNIMO",
        "anonymisiert",
    ],
)
def test_placeholder_ids_do_not_merge_patients(placeholder, ingest, source_directory):
    for seed in range(2):
        build.write_dicom_xray(source_directory / f"{seed}.dcm", seed, PatientID=placeholder)
        build.write_dicom_xray(source_directory / f"real{seed}.dcm", seed + 2, PatientID="ANON48576")
    assert len(ingest().patients) == 3


def test_conflicting_birth_date_is_quarantined(ingest, source_directory):
    build.write_dicom_xray(source_directory / "a.dcm", 1, PatientID="7", PatientBirthDate="19610203")
    build.write_dicom_xray(source_directory / "b.dcm", 2, PatientID="7", PatientBirthDate="19900101")
    build.write_dicom_xray(source_directory / "c.dcm", 3, PatientID="7")
    assert ["birth date" in problem["reason"] for problem in ingest().problems] == [True]
    (source_directory / "manifest.csv").write_text("file,patient\nb.dcm,8")
    assert len(ingest().patients) == 2


@pytest.mark.parametrize(
    ("repair", "target"), [("remove b", "7"), ("remove a", "8"), ("b.dcm,7", "7"), ("a.dcm,8", "8")]
)
def test_patient_conflict_is_quarantined_until_resolved(repair, target, ingest, source_directory, home):
    build.write_dicom_xray(source_directory / "a.dcm", PatientID="7")
    build.write_dicom_xray(source_directory / "b.dcm", PatientID="8")
    assert "another patient id" in ingest().problems[0]["reason"]
    if repair.startswith("remove"):
        (source_directory / f"{repair[-1]}.dcm").unlink()
    else:
        (source_directory / "manifest.csv").write_text(f"file,patient\n{repair}")
    assert not ingest().problems
    assert not read_quarantine_records(home)
    assert [record.patient for record in list_records(home)] == [look_up(home, target)[0].pseudonym]


def test_scan_keeps_patient_after_source_is_removed(ingest, source_directory, home):
    build.write_dicom_xray(source_directory / "a.dcm", PatientID="7")
    ingest()
    (source_directory / "a.dcm").unlink()
    build.write_dicom_xray(source_directory / "b.dcm", PatientID="8")
    assert ingest().quarantined_count == ingest().quarantined_count == 1
    assert [record.patient for record in list_records(home)] == [look_up(home, "7")[0].pseudonym]


def test_repaired_scan_leaves_quarantine(ingest, source_directory, home):
    build.write_series(source_directory / "ct", PatientID="7")[2].unlink()
    ingest()
    (quarantine_record,) = read_quarantine_records(home)
    assert "missing slices" in quarantine_record.reason
    assert look_up(home, quarantine_record.id)[0].quarantined == {
        quarantine_record.id: [str(source_directory / "ct")]
    }
    build.write_series(source_directory / "ct", PatientID="7")
    assert ingest().ingested_count == 1
    assert not read_quarantine_records(home)


def test_completed_series_replaces_subset_and_reused_file_name_keeps_both(ingest, source_directory, home):
    build.write_series(source_directory / "ct")[-1].unlink()
    build.write_image(source_directory / "pano.png", seed=1)
    ingest()
    build.write_series(source_directory / "ct")
    build.write_image(source_directory / "pano.png", seed=2)
    ingest()
    assert sorted(record.shape for record in list_records(home)) == [[6, 10, 12], [20, 30], [20, 30]]
    assert all(look_up(home, record.content_hash) for record in list_records(home))


def test_padded_scans_with_same_shape_and_path_are_distinct(ingest, source_directory, home):
    for seed in (1, 2):  # At this size, every tenth voxel is padding.
        voxels = np.random.default_rng(seed).integers(1, 256, (200, 500, 10), dtype=np.uint8)
        voxels[..., 0] = 0
        write_nifti(Volume(voxels, build.AFFINE), source_directory / "ct.nii")
        ingest()
    assert len(list_records(home)) == 2


def test_recently_modified_series_is_deferred(ingest, source_directory, tmp_path, monkeypatch):
    paths = build.write_series(tmp_path / "ct")
    (source_directory / "ct").mkdir()
    for path in paths[:4]:
        shutil.copy2(path, source_directory / "ct")
        os.utime(source_directory / "ct" / path.name, (0, 0))
    report = ingest(debounce_seconds=60)
    assert (report.pending_count, report.ingested_count, report.quarantined_count) == (1, 0, 0)
    shutil.copytree(tmp_path / "ct", source_directory / "ct", dirs_exist_ok=True)
    future_time = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: future_time)
    assert ingest(debounce_seconds=60).ingested_count == 1


def test_orientation_override_clears_quarantine_and_replaces_scan(ingest, source_directory, home):
    for path in write_dicom_series(build.make_volume(), source_directory / "ct"):
        build.edit_tags(path, ImageOrientationPatient=None)
    assert ingest().quarantined_count == 1
    for orientation_code, column_step in (("RPS", -0.3), ("LPS", 0.3)):
        (source_directory / "manifest.csv").write_text(f"file,orientation\nct,{orientation_code}")
        assert ingest().ingested_count == 1
        (scan,) = list_all_scans(home)
        assert scan.record.has_explicit_orientation
        assert scan.load().affine[0, 2] == pytest.approx(column_step)


def test_subdirectory_ingest_keeps_patient_and_labels(ingest, source_directory, home):
    build.write_image(source_directory / "images" / "a.png")
    build.write_image(source_directory / "masks" / "a.png", build.make_pixels() > 200)
    (source_directory / "manifest.csv").write_text("file,patient\nimages/a.png,7")
    assert ingest().patients == ingest(path=source_directory / "images").patients
    assert list_all_scans(home)[0].label_record


def test_dry_run_writes_nothing_and_shows_paths_only_with_reidentify(source_directory, tmp_path):
    build.write_series(source_directory / "zzcanary", PatientID="zzcanary")
    (source_directory / "zzcanary.png").write_text("text")
    home = Home.locate(tmp_path / "new")
    dry_run_report = ingest_cohort(home, source_directory, "north", dry_run=True)
    assert (
        dry_run_report.ingested_count,
        dry_run_report.quarantined_count,
        dry_run_report.planned[0]["size"],
    ) == (1, 1, "12x10x6")
    assert "zzcanary" not in f"{dry_run_report} {dry_run_report!r}"
    assert "zzcanary.png" in str(
        ingest_cohort(home, source_directory, "north", dry_run=True, reidentify=True)
    )
    assert not home.root.exists()

    ingest_cohort(Home.open(home.root), source_directory, "north")
    build.write_image(source_directory / "zzcanary.png")
    initial_files = {path: path.read_bytes() for path in home.root.rglob("*") if path.is_file()}
    assert ingest_cohort(home, source_directory, "north", dry_run=True).ingested_count == 1
    assert initial_files == {path: path.read_bytes() for path in home.root.rglob("*") if path.is_file()}


def test_ingest_accepts_non_utf8_file_name(ingest, source_directory, home):
    path = build.write_image(source_directory / os.fsdecode(b"M\xfcller.png"))
    assert ingest().ingested_count == 1
    assert look_up(home, path)[0].pseudonym == list_records(home)[0].patient


def test_erased_patient_is_not_ingested_again(ingest, source_directory, home):
    build.write_dicom_xray(
        source_directory / "zzcanary.dcm", 1, PatientID="zzcanary", PatientName="Zzcanary^A"
    )
    build.truncate_file(
        build.write_dicom_xray(source_directory / "zzcanary-cut.dcm", 2, PatientID="zzcanary")
    )
    ingest()
    with open_writer(home) as (writer, _):
        patient = resolve_pseudonym(writer.identities, "zzcanary", None)
        assert len(add_patient_tombstones(writer, patient)) == 1
        shutil.rmtree(home.patients_directory / patient)
        writer.identities.erase_patient(patient)
    build.write_dicom_xray(source_directory / "later.dcm", 3, PatientID="zzcanary")
    build.write_image(source_directory / "same pixels.png", seed=1)

    assert ingest().erased_count == ingest().erased_count == 4
    assert not list_records(home)
    assert not read_quarantine_records(home)
    assert b"zzcanary" not in home.identity_database.read_bytes().lower()
    with pytest.raises(DentpipeError, match="no patient"):
        look_up(home, patient)


def test_missing_site_is_quarantined_if_cohort_had_explicit_site(ingest, source_directory, home):
    first_patients = ingest(
        "spring", build.write_dicom_xray(source_directory / "first.dcm", 0, PatientID="7"), site="st-mary"
    ).patients
    later_directory = build.write_dicom_xray(
        source_directory / "inbox" / "later.dcm", 1, PatientID="7"
    ).parent
    report = ingest("spring", later_directory)
    assert (report.ingested_count, report.quarantined_count) == (0, 1)
    (later_directory / "manifest.csv").write_text("file,site\nlater.dcm,st-mary")
    assert ingest("spring", later_directory).patients == first_patients
    assert [identity.site for identity in look_up(home, "7")] == ["st-mary"]


def test_resolve_pseudonym_requires_site_for_shared_id(ingest, source_directory, home):
    for seed, site in enumerate(("north", "south")):
        patients = ingest(
            site, build.write_dicom_xray(source_directory / f"{site}.dcm", seed, PatientID="7")
        ).patients
    with IdentityStore(home) as identity_store:
        assert [resolve_pseudonym(identity_store, "7", "south")] == patients
        with pytest.raises(DentpipeError, match="--site"):
            resolve_pseudonym(identity_store, "7", None)


def test_resolve_pseudonym_accepts_pseudonym_and_site_label(ingest, source_directory, home):
    build.write_image(source_directory / "named.png", seed=1)
    build.write_image(source_directory / "anonymous.png", seed=2)
    (source_directory / "manifest.csv").write_text("file,patient,site\nnamed.png,7,St Mary")
    ingest()
    anonymous_record, identified_record = sorted(list_records(home), key=lambda record: record.site)
    with IdentityStore(home) as identity_store:
        assert (
            resolve_pseudonym(identity_store, anonymous_record.patient, "north") == anonymous_record.patient
        )
        assert resolve_pseudonym(identity_store, "7", identified_record.site) == identified_record.patient


@given(st.integers(0, 10**6))
@example(seed=718)
def test_corrupt_files_are_counted_and_do_not_abort_batch(tmp_path_factory, seed):
    rng, source_directory = np.random.default_rng(seed), tmp_path_factory.mktemp("disk")
    write_nifti(build.make_volume(1), source_directory / "a.nii")
    write_nifti(build.make_volume(2), source_directory / "b.nii.gz")
    for name in ("c.nrrd", "d.mha"):
        SimpleITK.WriteImage(
            SimpleITK.ReadImage(source_directory / "a.nii"),
            source_directory / name,
            useCompression=bool(seed % 2),
        )
    for file_index, name in enumerate(("e.png", "f.jpg", "g.tif")):
        build.write_image(source_directory / name, seed=file_index)
    build.compress_dicom(build.write_dicom_xray(source_directory / "h.dcm", 4), uid.JPEGBaseline8Bit)
    build.save_dataset(build.make_multiframe(build.make_volume(3), enhanced=True), source_directory / "i.dcm")
    for path in sorted(source_directory.iterdir()):
        file_bytes = np.fromfile(path, np.uint8)
        if rng.random() < 0.5:
            file_bytes = file_bytes[: rng.integers(len(file_bytes))]
        else:
            file_bytes[rng.integers(len(file_bytes), size=4)] = rng.integers(256, size=4)
        file_bytes.tofile(path)
    build.write_image(source_directory / "valid.png", seed=5)

    report = ingest_cohort(
        Home.locate(source_directory.with_name("no home")),
        source_directory,
        "north",
        dry_run=True,
        reidentify=True,
    )

    assert (
        report.ingested_count + report.duplicate_count + report.quarantined_count + len(report.skipped_files)
        == 10
    )
    assert report.planned[-1]["path"].endswith("valid.png")
    assert not [problem for problem in report.problems if "failed with" in problem["reason"]]


def test_retry_rereads_file_quarantined_by_io_error(ingest, source_directory, home):
    build.write_dicom_xray(source_directory / "scan")

    def raise_io_error(*_):
        raise OSError(errno.EIO, "Input/output error")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dentpipe.imaging.dicom.header._parse_dataset", raise_io_error)
        assert ingest().quarantined_count == 1
    assert ingest().quarantined_count == 1
    assert ingest(retry=True).ingested_count == 1
    assert read_quarantine_records(home) == []
