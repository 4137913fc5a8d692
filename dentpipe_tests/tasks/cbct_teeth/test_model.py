"""The pretrained CBCT model, on held-out simulated patients and on the real sample scans."""

import csv

import numpy as np
import pytest
from safetensors.torch import load_file
from scipy import ndimage

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.evaluation.teeth import score_points, score_volume
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.resample import build_grid_affine, crop_volume, get_bounding_slices
from dentpipe.imaging.volume import Volume
from dentpipe.simulation.dentition import Treatment
from dentpipe.simulation.patient import simulate_patient
from dentpipe.tasks.cbct_teeth.classification import PRIMARY_NOTE
from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
from dentpipe.tasks.cbct_teeth.panorama import Panoramas
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.tasks.cbct_teeth.training.pseudo_labels import create_pseudo_labels
from dentpipe.teeth.fdi import PERMANENT_NUMBERS, mirror_fdi

pytestmark = pytest.mark.integration

# By position in the quadrant: the ranges of seven real dentitions, widened.
VOLUMES_MM3 = [(130, 950), (150, 850), (280, 1250), *2 * [(230, 1000)], *2 * [(450, 1900)], (150, 1900)]
LENGTHS_MM = [*5 * [(15, 34)], *2 * [(13, 28)], (0, np.inf)]


@pytest.fixture(scope="module")
def model(models):
    return CbctTeethModel.load(models / "cbct-teeth")


@pytest.fixture(scope="module")
def patient():
    """Has missing teeth, an implant and metal fillings."""
    return simulate_patient(9018, scanner=9018, missing=5)


@pytest.fixture(scope="module")
def prediction(model, patient):
    return predict_teeth(model, patient.scan)


def predict_teeth(model, scan):
    return model.predict_teeth(scan, model.compute_panoramas(scan))


def compute_scan_metrics(teeth, labels):
    return {score.metric: score.value for score in score_volume(teeth, labels) if score.fdi is None}


def flip_axes(volume, axis_signs):
    return Volume(volume.voxels, build_grid_affine([0, 0, 0], np.array(axis_signs)) @ volume.affine)


def test_numbering_is_correct_with_missing_teeth_and_implant(patient, prediction):
    assert any(tooth.treatment is Treatment.IMPLANT for tooth in patient.dentition.teeth)
    scores = compute_scan_metrics(prediction, patient.labels)
    assert scores["numbering_f1"] == 1
    assert scores["dice"] > 0.92


def test_tooth_measurements_match_ground_truth(patient, prediction):
    ground_truth = {tooth.label: tooth for tooth in CbctCase(patient.scan, patient.labels).teeth}
    assert {tooth.label for tooth in prediction.teeth} == set(np.unique(prediction.mask.voxels)) - {0}
    for tooth in prediction.teeth:
        assert np.linalg.norm(tooth.centroid_mm - ground_truth[tooth.label].center) < 1
        assert tooth.volume_mm3 == pytest.approx(len(ground_truth[tooth.label].points) * 0.4**3, rel=0.15)
    treated_numbers = {
        tooth.fdi for tooth in patient.dentition.teeth if tooth.treatment is not Treatment.NONE
    }
    assert set() < {tooth.fdi for tooth in prediction.teeth if tooth.metal} <= treated_numbers


def test_mirrored_scan_swaps_quadrants(model, patient):
    label_map = np.arange(256, dtype=np.uint8)
    label_map[list(PERMANENT_NUMBERS)] = [mirror_fdi(fdi) for fdi in PERMANENT_NUMBERS]
    mirrored_labels = flip_axes(Volume(label_map[patient.labels.voxels], patient.labels.affine), [-1, 1, 1])
    assert (
        compute_scan_metrics(predict_teeth(model, flip_axes(patient.scan, [-1, 1, 1])), mirrored_labels)[
            "numbering_f1"
        ]
        == 1
    )


def test_single_jaw_is_assigned_correctly(model, patient):
    lower_jaw_scan = crop_volume(
        patient.scan, get_bounding_slices(patient.scan, np.array([[-99, -99, -99], [99, 99, -4]]))
    )
    fdi_numbers = {tooth.fdi for tooth in predict_teeth(model, lower_jaw_scan).teeth if tooth.fdi}
    assert len({fdi for fdi in fdi_numbers if fdi > 30}) >= 9


def test_primary_teeth_are_unnumbered_and_noted(model):
    child_patient = simulate_patient(9008, scanner=9008, missing=0)
    teeth = predict_teeth(model, child_patient.scan)
    assert PRIMARY_NOTE in teeth.notes
    primary_predictions = teeth.mask.voxels[child_patient.labels.voxels > 100]
    assert np.isin(primary_predictions, PERMANENT_NUMBERS).mean() < 0.05


def test_upside_down_scan_is_rejected(model, patient):
    with pytest.raises(UnusableScanError, match="upside down"):
        model.compute_panoramas(flip_axes(patient.scan, [1, 1, -1]))


def test_volume_without_jaws_is_rejected(model):
    x, y, z = np.indices((90, 90, 90), sparse=True)
    radius = np.hypot(x - 45, y - 45) + 0 * z
    limb_voxels = np.select([radius < 7, radius < 12, radius < 38], [100, 1400, 40], -1000)
    limb_voxels = limb_voxels + np.random.default_rng(0).normal(0, 30, limb_voxels.shape)
    with pytest.raises(UnusableScanError, match="neither teeth nor jaws"):
        model.compute_panoramas(Volume(limb_voxels, np.eye(4)))


def test_saved_panoramas_give_identical_teeth(model, patient, prediction, tmp_path):
    model.compute_panoramas(patient.scan).save(tmp_path / "panoramas")
    assert model.predict_teeth(patient.scan, Panoramas.load(tmp_path / "panoramas")).teeth == prediction.teeth


def test_pseudo_labels_take_numbers_from_points(model, patient, prediction):
    first_tooth, second_tooth, *_ = prediction.teeth
    case = create_pseudo_labels(model, patient.scan, {48: first_tooth.centroid_mm})
    assert np.array_equal(case.labels.voxels == 48, prediction.mask.voxels == first_tooth.label)
    assert (case.labels.voxels[prediction.mask.voxels == second_tooth.label] > 100).all()
    with pytest.raises(DentpipeError, match="tooth contains the points of 11 and 12"):
        create_pseudo_labels(model, patient.scan, {11: first_tooth.centroid_mm, 12: first_tooth.centroid_mm})


@pytest.mark.parametrize("scan", ["icat", "braces.nii.gz"])
def test_real_scan_numbering_and_completeness(model, shared_data, scan):
    """A regression test only: both scans are in the training set."""
    teeth = predict_teeth(model, read_scan(shared_data / "cbct" / scan))
    with (shared_data / "cbct" / f"{scan.split('.')[0]}.points.csv").open() as file:
        points = {int(row["fdi"]): [float(row[axis]) for axis in "xyz"] for row in csv.DictReader(file)}
    scores = {(score.metric, score.fdi): score.value for score in score_points(teeth, points)}
    assert scores["numbering_f1", None] >= 0.95
    identified_teeth = [tooth for tooth in teeth.teeth if scores.get(("identified", tooth.fdi))]
    boxes = ndimage.find_objects(teeth.mask.voxels)
    completeness_flags = [
        is_complete(tooth, teeth.mask.voxels[boxes[tooth.fdi - 1]]) for tooth in identified_teeth
    ]
    assert sum(completeness_flags) >= 0.85 * len(points)


def is_complete(tooth, labels):
    min_volume, max_volume = VOLUMES_MM3[tooth.fdi % 10 - 1]
    min_length, max_length = LENGTHS_MM[tooth.fdi % 10 - 1]
    return (
        ndimage.label(labels == tooth.label, np.ones((3, 3, 3)))[1] == 1
        and min_volume <= tooth.volume_mm3 <= max_volume
        and min_length <= tooth.length_mm <= max_length
    )


def test_state_dict_has_the_keys_of_released_weights(model, models):
    assert model.state_dict().keys() == load_file(models / "cbct-teeth/weights.safetensors").keys()


def test_edentulous_scan_has_no_teeth(model, shared_data):
    teeth = predict_teeth(model, read_scan(shared_data / "cbct/toothless"))
    assert teeth.teeth == []
    assert not teeth.mask.voxels.any()
