import shutil
import zipfile

import pydicom
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.imaging.digest import compute_content_hash
from dentpipe.imaging.write import write_nifti
from dentpipe.ingestion import files, zips
from dentpipe.ingestion.discovery import discover_scans
from dentpipe_tests import builders as build


def discover_hashes(*paths):
    with discover_scans(paths) as discovery:
        return {source.name: compute_content_hash(source.read_scan()) for source in discovery.sources}


def get_rejection_reason(path):
    with discover_scans([path]) as discovery, pytest.raises(UnusableScanError) as error:
        discovery.sources[0].read_scan()
    return error.value.reason


def test_colliding_names_get_extension_then_parent_directories(source_directory):
    for name in ("a/x.png", "b/X.png", "y.png", "y.jpg", "z.1.png"):
        build.write_image(source_directory / name)
    write_nifti(build.make_volume(), source_directory / "v.nii.gz")
    build.write_series(source_directory / "ct")
    assert set(discover_hashes(source_directory, source_directory / "y.png")) == {
        "a-x.png",
        "b-X.png",
        "y.png",
        "y.jpg",
        "z.1",
        "v",
        "ct",
    }


def test_mixed_directory_is_split_by_patient_with_skip_counts(source_directory):
    for seed in (1, 2):  # Anonymisers reuse UIDs.
        for path in build.write_series(
            source_directory / "part", seed, PatientID=f"P{seed}", SeriesInstanceUID="1.2.3"
        ):
            path.rename(source_directory / f"{seed}{path.stem}")
    build.write_dicom_xray(
        source_directory / "scout", Modality="CT", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    build.write_dicom_xray(source_directory / "screen", Modality="CT")
    build.write_dicom_xray(source_directory / "dose", Modality="CT", SeriesDescription="Dose Report")
    build.write_dicom_xray(source_directory / "mr", Modality="MR", SOPClassUID=uid.MRImageStorage)
    report = build.write_dicom_xray(
        source_directory / "sr", Modality="SR", SOPClassUID=uid.XRayRadiationDoseSRStorage
    )
    build.edit_tags(report, Rows=None, PixelData=None)
    (source_directory / "notes.txt").write_text("notes")
    (source_directory / ".DS_Store").touch()
    (source_directory / "loop").symlink_to(source_directory)
    (source_directory / "dangling.png").symlink_to(source_directory / "nowhere")

    assert set(discover_hashes(source_directory).values()) == {
        compute_content_hash(build.make_volume(seed)) for seed in (1, 2)
    }
    with discover_scans([source_directory]) as discovery:
        assert [source.name for source in discovery.sources] == ["disk-1", "disk-2"]
        assert discovery.skipped == {
            "scout": 1,
            "screenshot": 1,
            "dose report or other document": 2,
            "neither CT nor X-ray": 1,
            "not a scan in a known format": 1,
            "hidden or system file": 1,
            "broken link or special file": 1,
        }


def test_split_series_is_merged_and_copy_is_separate(source_directory):
    (source_directory / "b").mkdir()
    for path in build.write_series(source_directory / "a")[3:]:
        path.rename(source_directory / "b" / path.name)
    build.write_series(source_directory / "c")
    assert discover_hashes(source_directory) == dict.fromkeys("ac", compute_content_hash(build.make_volume()))


def test_dicomdir_disc_is_read_from_nested_zip(source_directory, tmp_path):
    file_set = FileSet()
    for path in build.write_series(
        tmp_path / "ct", PatientID="7", StudyID="1", StudyDate="20240506", StudyTime="10"
    ):
        file_set.add(pydicom.dcmread(path))
    file_set.write(tmp_path / "disc")
    build.write_image(tmp_path / "disc" / "Viewer" / "logo.png")
    shutil.make_archive(source_directory / "inner", "zip", tmp_path / "disc")
    outer_archive = shutil.make_archive(tmp_path / "outer", "zip", source_directory)
    assert list(discover_hashes(outer_archive).values()) == [compute_content_hash(build.make_volume())]
    shutil.move(outer_archive, source_directory)
    assert "zips deep" in get_rejection_reason(
        shutil.make_archive(tmp_path / "third", "zip", source_directory)
    )


@pytest.mark.parametrize(
    "member", ["../escaped.png", "a/../../escaped.png", "..\\escaped.png", "{}/escaped.png"]
)
def test_zip_member_outside_root_is_rejected(member, source_directory, tmp_path):
    with zipfile.ZipFile(source_directory / "a.zip", "w") as archive:
        archive.writestr(member.format(tmp_path), build.write_image(tmp_path / "a.png").read_bytes())
    assert "outside its root" in get_rejection_reason(source_directory)
    assert not list(tmp_path.rglob("escaped.png"))


def test_zip_size_and_file_count_limits_are_enforced(source_directory, monkeypatch):
    monkeypatch.setattr(files, "SMALL_ZIP_BYTES", 10**6)
    with zipfile.ZipFile(source_directory / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.dcm", bytes(2 * 10**6))
    assert "expands past the limit" in get_rejection_reason(source_directory)
    assert "truncated" in get_rejection_reason(build.truncate_file(source_directory / "a.zip"))
    monkeypatch.setattr(files, "MAX_FILES", 5)
    build.write_series(source_directory)
    with pytest.raises(DentpipeError, match="over 5 files"):
        discover_hashes(source_directory)


def test_text_file_passed_as_root_is_rejected(source_directory):
    (source_directory / "notes.txt").write_text("notes")
    assert "not a scan" in get_rejection_reason(source_directory / "notes.txt")


def test_label_files_are_not_discovered_as_scans(shared_data):
    with discover_scans([shared_data / "caries" / "panoramics", shared_data / "numbering"]) as discovery:
        assert len(discovery.sources) == 50 + 362
        assert all(len(source.labels) == 1 for source in discovery.sources)


def test_unsupported_files_have_specific_skip_reasons(source_directory):
    for name in ("more.7z", "more.tar.gz", "patients.xlsx", "pano.webp"):
        (source_directory / name).write_text("content")
    with discover_scans([source_directory]) as discovery:
        assert {reason.split()[0]: count for reason, count in discovery.skipped.items()} == {
            "archive": 2,
            "spreadsheet": 1,
            "picture": 1,
        }


def test_individually_passed_slices_form_one_series(source_directory):
    slices = build.write_series(source_directory / "ct")
    expected = {"ct": compute_content_hash(build.make_volume())}
    assert discover_hashes(*slices) == discover_hashes(source_directory / "ct", slices[0]) == expected


def test_output_files_in_series_directory_are_ignored(source_directory):
    build.write_series(source_directory / "ct")
    write_nifti(build.make_tooth_labels(), source_directory / "ct" / "teeth.nii.gz")
    for name in ("overview.png", "panorama-upper.png", "panorama-lower.png"):
        build.write_image(source_directory / "ct" / name)
    (source_directory / "ct" / "teeth.json").write_text("{}")
    assert discover_hashes(source_directory) == {"ct": compute_content_hash(build.make_volume())}


def test_extraction_cache_stays_within_size_limit(source_directory, tmp_path, monkeypatch):
    for seed in range(6):
        slices = build.write_series(tmp_path / str(seed), seed)
        shutil.make_archive(source_directory / str(seed), "zip", tmp_path / str(seed))
    shutil.make_archive(tmp_path / "nested", "zip", source_directory)
    cache_bytes = 2 * sum(path.stat().st_size for path in slices)
    monkeypatch.setattr(zips, "MAX_EXTRACTED_BYTES", cache_bytes)
    with discover_scans([source_directory, tmp_path / "nested.zip"]) as discovery:
        assert len(discovery.sources) == 12
        for seed, source in zip([*range(6)] * 2, discovery.sources, strict=True):
            assert compute_content_hash(source.read_scan()) == compute_content_hash(build.make_volume(seed))
            extracted_paths = source.files[0].get_local_path().parent.glob("*.dcm")
            assert 0 < sum(path.stat().st_size for path in extracted_paths) <= cache_bytes
