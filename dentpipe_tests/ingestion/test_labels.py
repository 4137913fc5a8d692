import json

import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from pycocotools import mask as coco_mask

from dentpipe.errors import UnusableScanError
from dentpipe.export.dicom import DicomIdentity, write_seg
from dentpipe.imaging.orientation import reorder_axes
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series, write_nifti
from dentpipe.ingestion.schemes import (
    CARIES,
    UNNUMBERED,
    LabelScheme,
    get_tooth_name,
    map_class_ids,
    map_class_names,
    write_fdi_names,
)
from dentpipe.ingestion.source import ScanSource
from dentpipe.storage.quarantine import read_quarantine_records
from dentpipe.storage.scans import list_all_scans
from dentpipe.tasks.registry import get_task
from dentpipe.teeth.fdi import ALL_NUMBERS
from dentpipe_tests import builders as build

TEETH = build.make_tooth_labels().voxels
NUMBERED = np.where(TEETH == 101, 0, TEETH)
TOOTH = build.TOOTH_MASK
POLYGON = [6, 4, 15, 4, 15, 10, 6, 10]


@pytest.fixture
def ingest_labels(ingest, home):
    def ingest_and_load(**options):
        assert ingest(**options).problems == []
        (scan,) = list_all_scans(home)
        return scan.load_labels()

    return ingest_and_load


def write_volume(path, volume):
    path.parent.mkdir(exist_ok=True)
    nifti_path = path.with_name("temporary.nii")
    write_nifti(volume, nifti_path)
    image = SimpleITK.ReadImage(nifti_path)
    nifti_path.unlink()
    SimpleITK.WriteImage(image, path)


def relabel_teeth(sixteen, thirty_six, other=0):
    table = np.zeros(102, np.uint8)
    table[[16, 36, 101]] = sixteen, thirty_six, other
    return Volume(table[TEETH], build.AFFINE)


def test_map_class_ids_applies_scheme():
    assert list(map_class_ids([1, 8, 9, 16, 17, 32], {}, LabelScheme.UNIVERSAL).values()) == [
        18,
        11,
        21,
        28,
        38,
        48,
    ]
    assert list(map_class_ids([1, 8, 9, 16, 17, 32], {}, LabelScheme.PACKED).values()) == [
        11,
        18,
        21,
        28,
        31,
        48,
    ]
    assert map_class_names({fdi: get_tooth_name(fdi) for fdi in ALL_NUMBERS}, None) == {
        fdi: fdi for fdi in ALL_NUMBERS
    }
    assert map_class_ids([1], {1: "11", 2: "tooth_48"}, LabelScheme.UNIVERSAL) == {1: 11}
    for segment_names in ({}, {11: "11", 21: "21"}, {11: "Segment_11"}):
        with pytest.raises(UnusableScanError, match="--label-scheme"):
            map_class_ids([11], segment_names, None)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("Lower Left Third Molar (Wisdom Tooth)", 38),
        ("Upper Right Second Premolar", 15),
        ("upper_left_canine_fdi23", 23),
        ("Universal 8", 11),
        ("LR6", 46),
        ("Deep caries", CARIES),
        ("Left Inferior Alveolar Canal", 0),
        ("Right Maxillary Sinus", 0),
        ("nasal cavity", 0),
        *((name, 0) for name in ("no caries", "NoCaries", "noncarious", "caries-free", "without caries")),
        ("upper_right_central_incisor_pulp_fdi111", 11),
        ("Upper right second milk molar", 55),
        ("FDI 84", 84),
        ("primary tooth 71", 71),
        ("Primary teeth", UNNUMBERED),
        ("upper left primary first premolar", UNNUMBERED),
        ("supernumerary primary upper left canine", UNNUMBERED),
    ],
)
def test_map_class_names_parses_name(name, target):
    assert map_class_names({1: name}, None) == {1: target}


@pytest.mark.parametrize("extension", [".nii.gz", ".mha", ".nrrd"])
def test_nnunet_layout_is_imported(extension, source_directory, ingest_labels):
    write_volume(source_directory / "imagesTr" / f"case_001_0000{extension}", build.make_volume())
    write_volume(
        source_directory / "labelsTr" / f"case_001{extension}", reorder_axes(relabel_teeth(2, 3, 1), "RAI")
    )
    label_ids = {
        "background": 0,
        "Lower Jawbone": 1,
        "Upper Right First Molar": 2,
        "Lower Left First Molar": "3",
    }
    (source_directory / "dataset.json").write_text(json.dumps({"labels": label_ids}))
    np.testing.assert_array_equal(ingest_labels().teeth_volume.voxels, NUMBERED)


@pytest.mark.parametrize(
    ("scheme", "values"), [("fdi", (16, 36)), ("universal", (3, 19)), ("packed", (6, 22))]
)
def test_unnamed_values_require_scheme(scheme, values, source_directory, ingest, ingest_labels):
    build.write_series(source_directory / "ct")
    write_volume(source_directory / "ct_seg.nii.gz", relabel_teeth(*values))
    report = ingest()
    assert (report.ingested_count, report.quarantined_count, report.problems[0]["subject"]) == (1, 0, "label")
    np.testing.assert_array_equal(ingest_labels(scheme=scheme).teeth_volume.voxels, NUMBERED)
    assert ingest_labels().kinds == ["teeth_volume"]


def test_nnunet_v1_numeric_names_are_imported(source_directory, ingest_labels):
    build.write_series(source_directory / "ct")
    write_volume(source_directory / "ct_seg.nii.gz", relabel_teeth(1, 2))
    (source_directory / "dataset.json").write_text(
        json.dumps({"labels": {"0": "background", "1": "16", "2": "36"}})
    )
    np.testing.assert_array_equal(ingest_labels().teeth_volume.voxels, NUMBERED)


@pytest.mark.parametrize("override", ["LPS", "RPS"])
@pytest.mark.parametrize("saved_as", ["LPS", "RAS", "SEG"])
def test_labels_follow_orientation_override(override, saved_as, source_directory, ingest_labels):
    centered_affine = build.AFFINE.copy()  # With this origin, mirrored labels would be aligned too.
    centered_affine[:3, 3] = -centered_affine[:3, :3] @ (np.array(build.SHAPE) - 1) / 2
    paths = write_dicom_series(Volume(build.make_volume().voxels, centered_affine), source_directory / "ct")
    if saved_as == "SEG":
        series = {"SeriesInstanceUID": pydicom.dcmread(paths[0]).SeriesInstanceUID}
        write_seg(
            None,
            Volume(TEETH, centered_affine),
            get_task("cbct-teeth").export,
            DicomIdentity(series, "seed"),
            "result",
            source_directory / "teeth.dcm",
        )
    else:
        write_volume(
            source_directory / "ct_seg.nii.gz", reorder_axes(Volume(TEETH, centered_affine), saved_as)
        )
    (source_directory / "manifest.csv").write_text(f"file,orientation\nct,{override}")
    np.testing.assert_array_equal(ingest_labels(scheme="fdi").teeth_volume.voxels, TEETH)


@pytest.mark.parametrize("name", ["ct", "ct.nii.gz", "ct.nrrd", "ct.mha"])
def test_labelled_scan_with_orientation_override_is_read_once(
    name, source_directory, ingest_labels, monkeypatch
):
    if name == "ct":
        build.write_series(source_directory / name)
    else:
        write_volume(source_directory / name, build.make_volume())
    write_volume(source_directory / "ct_seg.nii.gz", build.make_tooth_labels())
    (source_directory / "manifest.csv").write_text(f"file,orientation\n{name},RPS")
    read_calls, original_read_scan = [], ScanSource.read_scan
    monkeypatch.setattr(
        ScanSource, "read_scan", lambda source: read_calls.append(source.path) or original_read_scan(source)
    )
    np.testing.assert_array_equal(ingest_labels(scheme="fdi").teeth_volume.voxels, TEETH)
    assert read_calls == [str(source_directory / name)]


def test_cropped_slicer_segmentation_uses_segment_names(source_directory, ingest_labels):
    write_volume(source_directory / "a.nrrd", build.make_volume())
    write_volume(source_directory / "a.seg.nrrd", relabel_teeth(1, 2))
    image = SimpleITK.ReadImage(source_directory / "a.seg.nrrd")[1:, 2:9, 1:]
    for segment_index, name in enumerate(("FDI 16", "FDI 36")):
        image[f"Segment{segment_index}_Name"], image[f"Segment{segment_index}_LabelValue"] = (
            name,
            str(segment_index + 1),
        )
    SimpleITK.WriteImage(image, source_directory / "a.seg.nrrd")
    np.testing.assert_array_equal(ingest_labels().teeth_volume.voxels, NUMBERED)


@pytest.mark.parametrize(
    "misaligned",
    [
        Volume(TEETH[1:], build.AFFINE),
        Volume(TEETH, build.AFFINE + np.outer([1, 0, 0, 0], [0, 0, 0, 0.3])),
        Volume(TEETH, build.AFFINE @ np.diag([1, 1, -1, 1])),
        Volume(TEETH, build.AFFINE @ np.diag([0.5, 1, 1, 1])),
    ],
)
def test_misaligned_labels_are_quarantined_until_fixed(
    misaligned, source_directory, ingest, home, ingest_labels
):
    build.write_series(source_directory / "images" / "ct")
    write_volume(source_directory / "labels" / "ct.nii.gz", misaligned)
    write_fdi_names(source_directory)
    assert "not aligned" in ingest().problems[0]["reason"]
    assert list_all_scans(home)[0].label_record is None
    write_volume(source_directory / "labels" / "ct.nii.gz", build.make_tooth_labels())
    np.testing.assert_array_equal(ingest_labels().teeth_volume.voxels, TEETH)
    assert not read_quarantine_records(home)


def test_points_are_updated_validated_and_removed(source_directory, ingest, ingest_labels):
    build.write_series(source_directory / "ct")
    points = source_directory / "ct.points.csv"
    points.write_text("Points\nFDI;X;Y;Z\n16;-6,65;12,9;-28\n")
    assert ingest_labels().points == {16: (-6.65, 12.9, -28)}
    points.write_text("universal,x,y,z\n19,-5,13,-29\n")
    report = ingest()
    assert (report.ingested_count, report.labelled_count) == (0, 1)
    assert ingest_labels().points == {36: (-5, 13, -29)}
    for rows, reason in (
        ("16,5,-13,-29", "outside the volume"),
        ("16,-5,13,-29\n16,-6,13,-29", "duplicate"),
        ("16,1", "missing"),
    ):
        points.write_text(f"fdi,x,y,z\n{rows}")
        assert reason in ingest().problems[0]["reason"]
    points.unlink()
    assert ingest_labels() is None


@pytest.mark.parametrize(
    "mask", [TOOTH, TOOTH * np.uint8(1), TOOTH * np.uint8(255), TOOTH[..., None] * np.uint8([200, 0, 0])]
)
def test_caries_and_tooth_masks_are_merged(mask, source_directory, ingest_labels):
    build.write_image(source_directory / "images" / "a.jpg")
    build.write_image(source_directory / "masks" / "a_mask.png", mask)
    build.write_image(source_directory / "teeth" / "a.png", TOOTH * np.uint8(36))
    write_fdi_names(source_directory)
    actual = ingest_labels()
    np.testing.assert_array_equal(actual.caries, TOOTH)
    np.testing.assert_array_equal(actual.teeth_mask, TOOTH * 36)
    assert actual.boxes == {36: (6, 4, 15, 10)}


def test_palette_tooth_mask_is_not_imported_as_caries(source_directory, ingest_labels):
    build.write_image(source_directory / "images" / "a.png")
    (source_directory / "masks").mkdir()
    image = Image.fromarray(TOOTH * np.uint8(36) + np.roll(TOOTH, 10, axis=1) * np.uint8(35))
    image.putpalette([0, 0, 0] * 35 + [255, 0, 0, 0, 255, 0])
    image.save(source_directory / "masks" / "a.png")
    actual = ingest_labels(scheme="fdi")
    assert (set(actual.boxes), actual.caries) == ({35, 36}, None)


def test_wrong_shape_and_unmatched_masks_are_quarantined(source_directory, ingest):
    build.write_image(source_directory / "images" / "a.png")
    build.write_image(source_directory / "masks" / "a.png", TOOTH[1:])
    build.write_image(source_directory / "masks" / "b.png", TOOTH)
    wrong_size, unpaired_label = ingest().problems
    assert "expected shape=(20, 30), got (19, 30)" in wrong_size["reason"]
    assert "does not match exactly one scan" in unpaired_label["reason"]


def test_xray_labels_are_rotated_upright(source_directory, ingest_labels):
    build.write_dicom_xray(
        source_directory / "images" / "a.dcm",
        values=np.rot90(build.make_pixels()),
        PatientOrientation=["F", "R"],
    )
    build.write_image(source_directory / "teeth" / "a.png", np.rot90(TOOTH * np.uint8(36)))
    actual = ingest_labels(scheme="fdi")
    np.testing.assert_array_equal(actual.teeth_mask, TOOTH * 36)
    assert actual.boxes == {36: (6, 4, 15, 10)}


def test_coco_polygons_rle_and_boxes_are_imported(source_directory, ingest_labels):
    build.write_image(source_directory / "train" / "a.png")
    rle_mask = coco_mask.encode(np.asfortranarray(TOOTH, np.uint8))
    coco_document = {
        "images": [{"id": 5, "file_name": "a.png", "width": 30, "height": 20}],
        "categories": [{"id": 1, "name": "36"}, {"id": 2, "name": "caries"}, {"id": 3, "name": "11"}],
        "annotations": [
            {"image_id": 5, "category_id": 1, "segmentation": [POLYGON]},
            {
                "image_id": 5,
                "category_id": 2,
                "segmentation": rle_mask | {"counts": rle_mask["counts"].decode()},
            },
            {"image_id": 5, "category_id": 3, "bbox": [20, 2, 5, 8]},
        ],
    }
    (source_directory / "annotations").mkdir()
    (source_directory / "annotations" / "train.json").write_text(json.dumps(coco_document))
    actual = ingest_labels()
    np.testing.assert_array_equal(actual.teeth_mask, TOOTH * 36)
    np.testing.assert_array_equal(actual.caries, TOOTH)
    assert actual.boxes == {36: (6, 4, 15, 10), 11: (20, 2, 25, 10)}


def test_coco_does_not_match_image_by_ambiguous_base_name(source_directory, ingest_labels):
    build.write_image(source_directory / "second" / "pano.png")
    coco_document = {
        "images": [{"id": 1, "file_name": "first/pano.png"}, {"id": 2, "file_name": "second/pano.png"}],
        "categories": [{"id": 1, "name": "36"}, {"id": 2, "name": "46"}],
        "annotations": [
            {"image_id": item_id, "category_id": item_id, "bbox": [6, 4, 9, 6]} for item_id in (1, 2)
        ],
    }
    (source_directory / "coco.json").write_text(json.dumps(coco_document))
    assert set(ingest_labels().boxes) == {46}


def test_duplicate_scans_merge_label_kinds(source_directory, ingest_labels):
    for copy_name, directory, mask in (("a", "masks", TOOTH), ("b", "teeth", TOOTH * np.uint8(36))):
        build.write_image(source_directory / copy_name / "images" / "x.png")
        build.write_image(source_directory / copy_name / directory / "x.png", mask)
    assert ingest_labels(scheme="fdi").kinds == ["teeth_mask", "boxes", "caries"]
    (source_directory / "b" / "teeth" / "x.png").unlink()
    assert "caries" in ingest_labels().kinds
    (source_directory / "a" / "masks" / "x.png").unlink()
    assert ingest_labels() is None


def test_yolo_boxes_and_polygons_are_imported(source_directory, ingest, ingest_labels):
    build.write_image(source_directory / "images" / "train" / "a.png")
    (source_directory / "labels" / "train").mkdir(parents=True)
    (source_directory / "labels" / "train" / "a.txt").write_text("1 0.35 0.35 0.3 0.3\n")
    assert "No class is named" in ingest().problems[0]["reason"]
    (source_directory / "data.yaml").write_text("names: [11, 36]")
    assert vars(ingest_labels()) == vars(ingest_labels()) | {
        "boxes": {36: (6, 4, 15, 10)},
        "teeth_mask": None,
    }
    (source_directory / "labels" / "train" / "a.txt").write_text("0 0.2 0.2 0.5 0.2 0.5 0.5 0.2 0.5\n")
    np.testing.assert_array_equal(ingest_labels().teeth_mask, TOOTH * 11)


@pytest.mark.parametrize("directory", ["teeth", "masks"])
def test_xray_mask_keeps_primary_tooth_number(directory, source_directory, ingest_labels):
    build.write_image(source_directory / "images" / "a.png")
    build.write_image(source_directory / directory / "a.png", TOOTH * np.uint8(84))
    write_fdi_names(source_directory)
    labels = ingest_labels()
    np.testing.assert_array_equal(labels.teeth_mask, TOOTH * 84)
    assert (labels.boxes, labels.caries) == ({84: (6, 4, 15, 10)}, None)


def test_binary_mask_with_undeclared_primary_value_is_caries(source_directory, ingest_labels):
    build.write_image(source_directory / "images" / "a.png")
    build.write_image(source_directory / "masks" / "a.png", TOOTH * np.uint8(75))
    assert ingest_labels().kinds == ["caries"]


def test_coco_and_yolo_keep_primary_tooth_numbers(source_directory, ingest_labels):
    build.write_image(source_directory / "a.png")
    coco_document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "55"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [POLYGON]}],
    }
    (source_directory / "coco.json").write_text(json.dumps(coco_document))
    np.testing.assert_array_equal(ingest_labels().teeth_mask, TOOTH * 55)
    (source_directory / "coco.json").unlink()
    (source_directory / "classes.txt").write_text("11\n61")
    (source_directory / "a.txt").write_text("1 0.35 0.35 0.3 0.3\n")
    assert ingest_labels().boxes == {61: (6, 4, 15, 10)}


def test_cbct_primary_tooth_is_unnumbered(source_directory, ingest_labels):
    build.write_series(source_directory / "ct")
    write_volume(source_directory / "ct_seg.nii.gz", relabel_teeth(16, 36, 55))
    (source_directory / "ct.points.csv").write_text("fdi,x,y,z\n36,-5,13,-29\n55,-6,13,-29")
    labels = ingest_labels(scheme="fdi")
    np.testing.assert_array_equal(labels.teeth_volume.voxels, TEETH)
    assert set(labels.points) == {36}


def test_conflicting_label_files_are_quarantined(source_directory, ingest):
    for name, mask_values in (("images", None), ("caries", TOOTH), ("masks", TOOTH)):
        build.write_image(source_directory / name / "a.png", mask_values)
    assert ingest().problems == []
    build.write_image(source_directory / "masks" / "a.png", build.LESION_MASK)
    assert "conflicting labels" in ingest().problems[0]["reason"]
