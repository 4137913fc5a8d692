"""Quality checks on ground-truth teeth of a simulated patient, independent of the pretrained weights."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage

from dentpipe.imaging.resample import blur_volume, crop_volume, downsample_volume
from dentpipe.imaging.volume import Volume
from dentpipe.quality.assessment import assess_cbct, assess_xray
from dentpipe.quality.input_ranges import check_input_range, read_input_ranges, write_input_ranges
from dentpipe.resources import PRETRAINED_DIRECTORY
from dentpipe.simulation.patient import simulate_patient
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.tasks.registry import get_tasks
from dentpipe.teeth.fdi import ALL_NUMBERS, PERMANENT_NUMBERS, PRIMARY_NUMBERS, get_tooth_type, mirror_fdi
from dentpipe.teeth.result import CbctTeeth, CbctTooth, View, XrayTeeth, XrayTooth


@pytest.fixture(scope="module")
def patient():
    patient = simulate_patient(3, missing=1)
    return patient, CbctCase(patient.scan, patient.labels).troughs


@pytest.fixture(scope="module")
def panoramic(patient):
    return patient[0].render_panoramic()


def list_boxes(labels):
    return [
        (fdi, box) for fdi, box in enumerate(ndimage.find_objects(labels), 1) if box and fdi in ALL_NUMBERS
    ]


def get_failed_rules(assessment):
    return {finding.rule for finding in assessment.findings if finding.failed}


def assess_xray_labels(scan, labels, confidence=0.9, view=View.PANORAMIC):
    teeth = [
        XrayTooth(
            label=fdi,
            fdi=fdi,
            type=get_tooth_type(fdi),
            confidence=confidence,
            box=(x.start, y.start, x.stop, y.stop),
        )
        for fdi, (y, x) in list_boxes(labels)
    ]
    return add_range_findings(assess_xray(scan, XrayTeeth(labels, teeth, view, [])), "xray-teeth")


def assess_cbct_labels(scan, labels, troughs, metal=()):
    teeth = [
        CbctTooth(
            **{
                "label": fdi,
                "fdi": fdi,
                "type": get_tooth_type(fdi),
                "confidence": 0.9,
                "metal": fdi in metal,
            },
            centroid_mm=scan.to_patient(
                np.mean([(axis_slice.start, axis_slice.stop) for axis_slice in box], axis=1)
            ),
            volume_mm3=0,
            length_mm=0,
        )
        for fdi, box in list_boxes(labels)
    ]
    return add_range_findings(
        assess_cbct(scan, CbctTeeth(Volume(labels, scan.affine), teeth, []), troughs), "cbct-teeth"
    )


def add_range_findings(assessment, model):
    input_ranges = read_input_ranges(PRETRAINED_DIRECTORY / model)
    assessment.findings.extend(check_input_range(assessment.measures, model, input_ranges))
    return assessment


def remap_labels(labels, changes):
    assert all(old_label in labels for old_label in changes)
    return np.array([changes.get(label, label) for label in range(256)], np.uint8)[labels]


@pytest.mark.parametrize(
    ("changes", "rule", "teeth"),
    [
        ({}, None, None),
        ({12: 13, 13: 12}, "order", [12, 13]),
        ({43: 42}, "size", [42]),
        ({22: 21}, "size", [21]),
    ],
)
def test_anatomy_check_reports_swapped_and_merged_teeth(patient, panoramic, changes, rule, teeth):
    patient, troughs = patient
    for assessment in (
        assess_cbct_labels(patient.scan, remap_labels(patient.labels.voxels, changes), troughs),
        assess_xray_labels(panoramic.scan, remap_labels(panoramic.teeth, changes)),
    ):
        failed_teeth = {finding.rule: finding.teeth for finding in assessment.findings if finding.failed}
        assert failed_teeth[rule] == teeth if rule else not failed_teeth


def test_order_check_fails_on_mirrored_cbct_numbers(patient):
    patient, troughs = patient
    flipped_labels = np.array(
        [mirror_fdi(fdi) if fdi in PERMANENT_NUMBERS else fdi for fdi in range(256)], np.uint8
    )[patient.labels.voxels]
    assert "order" in get_failed_rules(assess_cbct_labels(patient.scan, flipped_labels, troughs))


def test_degraded_cbct_fails_only_the_matching_rule(patient):
    patient, troughs = patient
    scan, labels = patient.scan, patient.labels.voxels
    scan_voxels, occlusal_index = (
        scan.voxels.astype(np.float32),
        int(np.median(np.nonzero(np.isin(labels, (31, 41)))[0])),
    )
    noise = np.random.default_rng(0).standard_normal(scan_voxels.shape, np.float32) * scan_voxels.std()
    padded_voxels = np.where(np.arange(len(scan_voxels))[:, None, None] < occlusal_index, 0, scan_voxels)
    downsampled_scan = downsample_volume(scan, 0.8)
    cases = {
        "blur": (replace(scan, voxels=blur_volume(scan_voxels, 2.5)), labels),
        "noise": (replace(scan, voxels=scan_voxels + noise), labels),
        "field_of_view": (crop_volume(scan, np.s_[occlusal_index:, 0:, 0:]), labels[occlusal_index:]),
        "spacing": (
            downsampled_scan,
            labels[tuple(slice(0, 2 * size, 2) for size in downsampled_scan.voxels.shape)],
        ),
    }
    for rule, case in cases.items():
        assert get_failed_rules(assess_cbct_labels(*case, troughs)) - {"unfamiliar"} == {rule}
    assert "field_of_view" in get_failed_rules(
        assess_cbct_labels(replace(scan, voxels=padded_voxels), labels * (padded_voxels != 0), troughs)
    )


def test_metal_is_informational_and_shifted_arch_fails(patient):
    patient, troughs = patient
    metal_assessment = assess_cbct_labels(patient.scan, patient.labels.voxels, troughs, metal=[11])
    assert [(item.failed, item.teeth) for item in metal_assessment.findings if item.rule == "metal"] == [
        (False, [11])
    ]
    shifted_troughs = {
        jaw: replace(item, arch=replace(item.arch, x=item.arch.x + 12)) for jaw, item in troughs.items()
    }
    assert "arch" in get_failed_rules(
        assess_cbct_labels(patient.scan, patient.labels.voxels, shifted_troughs)
    )


def test_degraded_xray_fails_the_matching_rule(panoramic):
    scan, labels = panoramic.scan, panoramic.teeth
    occlusal_row = int(np.median(np.nonzero(np.isin(labels, (31, 41)))[0]))
    cropped_scan = replace(scan, pixels=scan.pixels[:occlusal_row])
    fragment_labels = np.where((labels == 11) & (np.cumsum(labels == 11, axis=0) > 30), 0, labels)
    assert "blur" in get_failed_rules(
        assess_xray_labels(replace(scan, pixels=cv2.GaussianBlur(scan.pixels, (0, 0), 12)), labels)
    )
    assert "field_of_view" in get_failed_rules(assess_xray_labels(cropped_scan, labels[:occlusal_row]))
    assert get_failed_rules(assess_xray_labels(scan, fragment_labels)) == {"symmetry"}
    assert get_failed_rules(assess_xray_labels(scan, labels, confidence=0.3)) == {"low_confidence"}
    assert get_failed_rules(assess_xray_labels(scan, labels * 0)) == {"no_teeth"}


@pytest.mark.parametrize("transform", [np.fliplr, np.rot90, lambda image: image[:, :700]])
def test_flipped_rotated_or_cropped_xray_passes(panoramic, transform):
    pixels, labels = (
        np.ascontiguousarray(transform(array)) for array in (panoramic.scan.pixels, panoramic.teeth)
    )
    assert (
        get_failed_rules(
            assess_xray_labels(replace(panoramic.scan, pixels=pixels), labels, view=View.PARTIAL)
        )
        == set()
    )


def test_input_ranges_cover_training_scans_and_parent_ranges(tmp_path):
    def is_in_range(noise, directory):
        return not list(check_input_range({"noise": noise}, "caries", read_input_ranges(directory)))

    (child_directory := tmp_path / "child").mkdir()
    write_input_ranges(tmp_path, [{"noise": value} for value in np.linspace(0.01, 0.02, 20)])
    write_input_ranges(child_directory, [{"noise": 0.1}], parent_directory=tmp_path)
    assert [is_in_range(noise, tmp_path) for noise in (0.01, 0.1)] == [True, False]
    assert [is_in_range(noise, child_directory) for noise in (0.01, 0.1)] == [True, True]


def test_pretrained_models_have_input_ranges_and_missing_ranges_are_informational():
    assert all(read_input_ranges(PRETRAINED_DIRECTORY / name) for name in get_tasks())
    assert [finding.failed for finding in check_input_range({"noise": 1}, "caries", {})] == [False]


@pytest.fixture(scope="module")
def mixed_dentition():
    panoramic = simulate_patient(9008, missing=0).render_panoramic()
    assert {53, 13, 85, 45} <= set(np.unique(panoramic.teeth))
    return panoramic


@pytest.mark.parametrize(
    "numbers",
    [ALL_NUMBERS, PRIMARY_NUMBERS, [fdi for fdi in ALL_NUMBERS if fdi not in (53, 74)]],
    ids=["mixed", "primary only", "exfoliated"],
)
def test_child_dentition_passes(mixed_dentition, numbers):
    labels = mixed_dentition.teeth * np.isin(mixed_dentition.teeth, numbers)
    assert get_failed_rules(assess_xray_labels(mixed_dentition.scan, labels)) == set()


def test_order_check_reports_swapped_primary_teeth(mixed_dentition):
    labels = remap_labels(mixed_dentition.teeth, {84: 85, 85: 84})
    findings = assess_xray_labels(mixed_dentition.scan, labels).findings
    assert [(finding.rule, finding.teeth) for finding in findings if finding.failed] == [("order", [84, 85])]


def test_retained_primary_tooth_keeps_size_check_enabled(panoramic):
    retained_primary_labels = remap_labels(panoramic.teeth, {35: 75})
    assert get_failed_rules(assess_xray_labels(panoramic.scan, retained_primary_labels)) == set()
    assert "size" in get_failed_rules(
        assess_xray_labels(panoramic.scan, remap_labels(retained_primary_labels, {22: 21}))
    )
