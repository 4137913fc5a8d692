import csv
import shutil
import subprocess
from copy import replace
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.sr.coding import Code

from dentpipe.export.dentition import mask_outside_dentition
from dentpipe.export.mesh import write_meshes
from dentpipe.export.seg import build_tooth_segment
from dentpipe.imaging.orientation import reorder_axes
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series, write_nifti, write_png
from dentpipe.ingestion.cohort import ingest_cohort
from dentpipe.pipeline.status import get_scan_status
from dentpipe.quality.corrections import relabel_summary
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import write_json
from dentpipe.storage.home import Home
from dentpipe.storage.scans import list_all_scans
from dentpipe.tasks.registry import get_task, get_tasks
from dentpipe.tasks.spec import MaskClass, MaskExport, Table
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.teeth.fdi import PERMANENT_NUMBERS
from dentpipe_tests import builders as build

PERSON = {"PatientID": "=007", "PatientName": "Müller^Zoë", "StudyDate": "20240506", "AccessionNumber": "A1"}
EMPTY = dict.fromkeys(("PatientName", "PatientSex", "StudyID", "AccessionNumber", "FrameOfReferenceUID"))
MALFORMED = {
    "PatientName": "One\\Two",
    "PatientBirthDate": "00000000",
    "PatientSex": "MALE",
    "StudyID": "longer than sixteen letters",
    "StudyDate": "20240231",
    "StudyTime": "123",
    "ReferringPhysicianName": "A^B^C^D^E^F",
}
NO_UIDS = dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID"))
SOURCES = {
    "series": lambda source_directory: build.write_series(source_directory, **PERSON),
    "sagittal": lambda source_directory: write_dicom_series(
        reorder_axes(build.make_volume(), "PIR"), source_directory, PERSON
    ),
    "bare series": lambda source_directory: [
        build.edit_tags(path, **EMPTY) for path in build.write_series(source_directory, **PERSON)
    ],
    "enhanced": lambda source_directory: build.save_dataset(
        build.make_multiframe(build.make_volume(), enhanced=True, **PERSON), source_directory / "a"
    ),
    "nifti": lambda source_directory: write_nifti(
        reorder_axes(build.make_volume(), "RAS"), source_directory / "a.nii"
    ),
    "xray": lambda source_directory: build.write_dicom_xray(source_directory / "a", **PERSON),
    "malformed": lambda source_directory: build.write_dicom_xray(
        source_directory / "a", **PERSON | MALFORMED
    ),
    "rotated": lambda source_directory: build.write_dicom_xray(
        source_directory / "a", 0, np.rot90(build.make_pixels()), PatientOrientation=["F", "R"]
    ),
    "no uids": lambda source_directory: build.edit_tags(
        build.write_dicom_xray(source_directory / "a", **PERSON), **NO_UIDS, **EMPTY
    ),
    "png": lambda source_directory: build.write_image(source_directory / "a.png"),
}


@pytest.fixture
def run_export(cli, tmp_path, monkeypatch):
    def ingest_and_export(source, *options):
        (tmp_path / "disk").mkdir()
        SOURCES[source](tmp_path / "disk")
        home = Home.open(tmp_path / "home")
        ingest_cohort(home, tmp_path / "disk", "north")
        build.store_stub_results(home)
        monkeypatch.setenv("DENTPIPE_HOME", str(home.root))
        result = cli("export", "--out", tmp_path / "out", "--json", *options)
        assert result.code == 0, result.err
        return next((tmp_path / "out").glob("p-*/*"))

    return ingest_and_export


def assert_valid_dicom(directory):
    if not shutil.which("dciodvfy"):
        pytest.skip("dicom3tools is not installed")
    for path in [*directory.glob("*.dcm"), *directory.glob("images/0001.dcm")]:
        result = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
        assert [line for line in result.stderr.splitlines() if "Error" in line] == [], path.name
        assert result.returncode == 0


def assert_labels_round_trip(directory, tmp_path, fdi=36):
    home = Home.open(tmp_path / "second home")
    assert ingest_cohort(home, directory, "again").problems == []
    (stored_scan,) = list_all_scans(home)
    labels = stored_scan.load_labels()
    if labels.teeth_volume:
        np.testing.assert_array_equal(
            reorder_axes(labels.teeth_volume, "LPS").voxels, build.make_tooth_labels().voxels
        )
    else:
        np.testing.assert_array_equal(labels.teeth_mask, build.TOOTH_MASK * fdi)
        np.testing.assert_array_equal(labels.caries, build.LESION_MASK)


@pytest.mark.parametrize("source", ["series", "sagittal", "nifti", "xray", "rotated", "png"])
def test_pseudonymous_seg_is_valid_and_aligned_with_images(source, run_export, tmp_path):
    directory = run_export(source, "--images", "--format", "seg")
    assert pydicom.dcmread(directory / "teeth.dcm").PatientID == directory.parent.name
    assert_labels_round_trip(directory, tmp_path)
    assert_valid_dicom(directory)


@pytest.mark.parametrize("source", ["series", "sagittal", "bare series", "enhanced", "xray"])
def test_reidentified_seg_references_original_images(source, run_export, tmp_path):
    directory, source_directory = run_export(source, "--reidentify", "--images"), tmp_path / "disk"
    images = {image.SOPInstanceUID: image for image in map(pydicom.dcmread, source_directory.iterdir())}
    seg_dataset = pydicom.dcmread(directory / "teeth.dcm")
    for frame_groups in seg_dataset.PerFrameFunctionalGroupsSequence:
        source_reference = frame_groups.DerivationImageSequence[0].SourceImageSequence[0]
        image = plane_dataset = images[source_reference.ReferencedSOPInstanceUID]
        assert source_reference.ReferencedSOPClassUID == image.SOPClassUID
        if source == "enhanced":
            plane_dataset = image.PerFrameFunctionalGroupsSequence[source_reference.ReferencedFrameNumber - 1]
            plane_dataset = plane_dataset.PlanePositionSequence[0]
        if source != "xray":
            assert frame_groups.PlanePositionSequence[0].ImagePositionPatient == pytest.approx(
                list(plane_dataset.ImagePositionPatient)
            )
    for keyword in (*PERSON, "StudyInstanceUID"):
        assert seg_dataset.get(keyword) == image.get(keyword, "")
    assert not (directory / "images").exists()
    for path in directory.glob("*.dcm"):
        shutil.copy(path, source_directory)
    assert_labels_round_trip(source_directory, tmp_path)
    assert_valid_dicom(directory)


@pytest.mark.parametrize("source", ["no uids", "nifti"])
def test_reidentified_source_without_uids_gets_generated_images(source, run_export, tmp_path):
    directory = run_export(source, "--reidentify", "--images", "--format", "seg")
    assert_labels_round_trip(directory, tmp_path)
    assert_valid_dicom(directory)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_reidentified_seg_omits_malformed_tags(run_export):
    directory = run_export("malformed", "--reidentify")
    assert_valid_dicom(directory)
    seg_dataset = pydicom.dcmread(directory / "teeth.dcm")
    assert (seg_dataset.PatientID, seg_dataset.AccessionNumber) == ("=007", "A1")
    assert not any(seg_dataset.get(keyword) for keyword in MALFORMED)


def test_highdicom_locates_tooth_by_code(run_export):
    seg_dataset = highdicom.seg.segread(run_export("sagittal") / "teeth.dcm")
    (segment_number,) = seg_dataset.get_segment_numbers(segmented_property_type=Code("865995000", "SCT", ""))
    actual = seg_dataset.get_volume(segment_numbers=[segment_number], combine_segments=True)
    center = actual.map_indices_to_reference(np.argwhere(actual.array)).mean(axis=0)
    assert center == pytest.approx([-6.65, 12.9, -28])
    assert len({build_tooth_segment(fdi).code.value for fdi in PERMANENT_NUMBERS}) == 32


def test_xray_without_lesions_has_empty_caries_seg(run_export, monkeypatch):
    monkeypatch.setattr(build, "LESION_MASK", np.zeros((20, 30), bool))
    directory = run_export("png")
    assert not pydicom.dcmread(directory / "caries.dcm").pixel_array.any()
    assert_valid_dicom(directory)


def test_export_writes_nifti_stl_and_csv(run_export, cli):
    directory = run_export("series", "--reidentify")
    np.testing.assert_array_equal(
        read_scan(directory / "teeth.nii.gz").voxels, build.make_tooth_labels().voxels
    )
    assert {path.name for path in (directory / "stl").iterdir()} == {"16.stl", "36.stl", "101.stl"}
    (row,) = csv.DictReader((directory.parents[1] / "teeth.csv").open())
    assert (row["patient_id"], row["fdi"], row["centroid_x_mm"]) == ("'=007", "36", "-4.7")
    assert "export of another kind" in cli("export", "--out", directory.parents[1]).err
    assert cli("export", "--out", directory.parents[1], "--reidentify", "--patient", "=007").code == 0
    assert "no such scans" in cli("export", "--out", directory.parents[1], "--cohort", "south").err


def test_csv_boxes_use_file_orientation(run_export):
    directory = run_export("rotated")
    for table, mask in (("teeth", "teeth.png"), ("lesions", "caries.png")):
        (row,) = csv.DictReader((directory.parents[1] / f"{table}.csv").open())
        assert (
            tuple(int(row[column_name]) for column_name in ("x0", "y0", "x1", "y1"))
            == Image.open(directory / mask).getbbox()
        )


def test_shared_patient_id_requires_cohort(run_export, cli, tmp_path):
    run_export("xray", "--format", "png")
    home = Home.open(tmp_path / "home")
    ingest_cohort(home, build.write_dicom_xray(tmp_path / "south.dcm", 1, **PERSON), "south")
    command = ("export", "--out", tmp_path / "back", "--reidentify", "--patient", "=007", "--format", "csv")
    assert "--cohort" in cli(*command).err
    assert not (tmp_path / "back").exists()
    assert cli(*command, "--cohort", "north", "--json").json["exported"] == 1


@pytest.mark.parametrize("code", ["LPS", "RPS"])
def test_mesh_has_outward_normals_in_patient_coordinates(code, tmp_path):
    offsets = np.moveaxis(np.indices((25, 31, 41)), 0, -1) - [12, 15, 20]
    sphere = Volume(np.uint8(36) * (np.linalg.norm(offsets * [0.5, 0.4, 0.3], axis=-1) < 5), build.AFFINE)
    write_meshes(reorder_axes(sphere, code), tmp_path)
    triangles = np.frombuffer((tmp_path / "36.stl").read_bytes()[84:], "(4,3)<f4,<u2")["f0"][:, 1:]
    center = sphere.to_patient(np.array([12, 15, 20]))
    assert triangles.mean(axis=(0, 1)) == pytest.approx(center, abs=0.05)
    assert np.linalg.det(triangles - center).sum() / 6 == pytest.approx(4 / 3 * np.pi * 5**3, rel=0.03)


def test_exported_images_are_masked_outside_dentition(run_export):
    pixels = read_scan(run_export("png", "--images") / "images").pixels
    np.testing.assert_array_equal(
        pixels, np.where(build.TOOTH_MASK, build.make_pixels(), build.make_pixels().min())
    )
    scan_voxels, label_voxels = np.ones((40, 40, 40), np.int16), np.zeros((40, 40, 40), np.uint8)
    scan_voxels[0, 0, 0], label_voxels[20, 20, 20] = 0, 11
    assert mask_outside_dentition(Volume(scan_voxels, np.eye(4)), label_voxels).voxels.sum() == 7**3


def test_primary_teeth_have_deciduous_snomed_codes():
    expected = {
        5: "88824007 65624003 30618001 17505006 27855007",
        6: "51678005 43622005 73937000 45234009 51943008",
        7: "89552004 14770005 43281008 38896004 49330006",
        8: "67834006 22445006 6062009 58646007 61868007",
    }
    for quadrant, expected_codes in expected.items():
        segments = [build_tooth_segment(10 * quadrant + position) for position in range(1, 6)]
        assert [segment.code.value for segment in segments] == expected_codes.split()


def test_primary_tooth_is_exported_in_seg_png_and_csv(run_export, cli, tmp_path):
    directory = run_export("png")
    home = Home.open(tmp_path / "home")
    for result in get_scan_status(list_all_scans(home)[0], read_champions(home)).results.values():
        summary = relabel_summary(result.read_summary(), {36: 75})
        write_json(Path(result.summary_path), summary)
        if result.step == TEETH_STEP:
            write_png(build.TOOTH_MASK * np.uint8(75), result.get_path("teeth.png"))

    assert cli("export", "--out", tmp_path / "out").code == 0

    (segment,) = pydicom.dcmread(directory / "teeth.dcm").SegmentSequence
    assert segment.SegmentLabel == "FDI 75 lower left primary second molar"
    assert segment.SegmentedPropertyTypeCodeSequence[0].CodeValue == "49330006"
    np.testing.assert_array_equal(Image.open(directory / "teeth.png"), build.TOOTH_MASK * 75)
    for table in ("teeth", "lesions"):
        assert [row["fdi"] for row in csv.DictReader((tmp_path / "out" / f"{table}.csv").open())] == ["75"]
    assert cli("export", "--out", tmp_path / "out", "--images", "--format", "seg").code == 0
    assert_labels_round_trip(directory, tmp_path, fdi=75)
    assert_valid_dicom(directory)


def test_task_spec_determines_exported_files_and_tables(run_export, monkeypatch, tmp_path):
    caries_task = get_task("caries")
    step = replace(
        caries_task.output_step, table=Table("lesions", {"area_px": "integer", "box": "integer[]"})
    )
    mask_classes = {1: MaskClass("Spot", "49755003", "Morphologically abnormal structure", (0, 1, 0))}
    task = replace(caries_task, steps=(step,), export=MaskExport("dark-spots", ("seg",), mask_classes))
    monkeypatch.setitem(get_tasks(), "caries", task)

    directory = run_export("png")

    assert {path.name for path in directory.iterdir()} == {"teeth.dcm", "teeth.png", "dark-spots.dcm"}
    seg_dataset = pydicom.dcmread(directory / "dark-spots.dcm")
    assert seg_dataset.SegmentSequence[0].SegmentLabel == "Spot"
    np.testing.assert_array_equal(seg_dataset.pixel_array, build.LESION_MASK)
    header, row = (tmp_path / "out" / "lesions.csv").read_text().splitlines()
    assert (header, row.split(",")[2:]) == ("patient,scan,area_px,x0,y0,x1,y1", ["6", "7", "5", "10", "7"])
    assert_valid_dicom(directory)
