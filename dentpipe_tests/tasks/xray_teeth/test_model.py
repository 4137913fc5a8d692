from dataclasses import replace

import cv2
import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from dentpipe.errors import UnusableScanError
from dentpipe.evaluation.teeth import score_radiograph
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.read import read_scan
from dentpipe.simulation.patient import simulate_patient
from dentpipe.tasks.xray_teeth.model import XrayTeethModel
from dentpipe.teeth.fdi import PERMANENT_NUMBERS, mirror_fdi
from dentpipe.teeth.result import View
from recipes.xray_datasets import RESTORED, Split, list_images


@pytest.fixture(scope="module")
def model(models):
    return XrayTeethModel.load(models / "xray-teeth")


@pytest.fixture(scope="module")
def simulated():
    return simulate_patient(7, missing=1).render_panoramic()


@pytest.fixture(scope="module")
def real_scan(shared_data):
    """A full dentition from a hospital whose tooth labels the model never saw."""
    return read_scan(shared_data / "caries/panoramics/images/306.jpg")


def compute_f1(predicted, ground_truth):
    return next(
        score.value for score in score_radiograph(predicted, ground_truth) if score.metric == "numbering_f1"
    )


def stretch_image(array):
    return cv2.resize(array, (600, 500), interpolation=cv2.INTER_NEAREST_EXACT)


@pytest.mark.parametrize(
    "transform",
    [
        np.copy,
        stretch_image,
        np.rot90,
        lambda a: np.rot90(a, 2),
        lambda a: np.pad(a, ((60, 200), (350, 100))),
    ],
    ids=["plain", "stretched", "sideways", "upside down", "bordered"],
)
def test_numbering_is_robust_to_aspect_rotation_and_border(model, simulated, transform):
    predicted = model.predict_teeth(Radiograph(transform(simulated.scan.pixels)))
    assert predicted.view is View.PANORAMIC
    assert compute_f1(predicted, transform(simulated.teeth)) > 0.85
    assert [tooth.label for tooth in predicted.teeth] == np.unique(predicted.mask)[1:].tolist()
    assert any("assumed" in note for note in predicted.notes)


def test_mirrored_flag_swaps_sides(model, simulated):
    pixels, ground_truth = simulated.scan.pixels[:, ::-1], simulated.teeth[:, ::-1]
    with_orientation, without_orientation = (
        model.predict_teeth(Radiograph(pixels, mirrored=mirrored)) for mirrored in (True, None)
    )
    assert compute_f1(with_orientation, ground_truth) > 0.85
    assert not any("assumed" in note for note in with_orientation.notes)
    assert {t.box: mirror_fdi(t.fdi) for t in with_orientation.teeth if t.fdi} == {
        t.box: t.fdi for t in without_orientation.teeth if t.fdi
    }


def test_quadrant_numbers_match_full_panoramic(model, real_scan):
    full_prediction = model.predict_teeth(real_scan)
    assert {tooth.fdi for tooth in full_prediction.teeth} == set(PERMANENT_NUMBERS)
    rows, columns = np.nonzero(full_prediction.mask // 10 == 3)
    quadrant = np.s_[rows.min() - 20 : rows.max() + 40, columns.min() : columns.max() + 100]
    quadrant_prediction = model.predict_teeth(replace(real_scan, pixels=real_scan.pixels[quadrant]))
    assert quadrant_prediction.view is View.PARTIAL
    numbered = np.isin(quadrant_prediction.mask, PERMANENT_NUMBERS)
    assert numbered.sum() > len(rows) / 2
    assert (quadrant_prediction.mask == full_prediction.mask[quadrant])[numbered].mean() > 0.85


def test_tightly_cropped_panoramic_keeps_numbers(model, real_scan):
    rows, columns = np.nonzero(model.predict_teeth(real_scan).mask)
    predicted = model.predict_teeth(
        Radiograph(real_scan.pixels[rows.min() : rows.max(), columns.min() : columns.max()])
    )
    assert predicted.view is View.PANORAMIC
    assert {tooth.fdi for tooth in predicted.teeth} == set(PERMANENT_NUMBERS)


def inpaint_teeth(model, scan):
    teeth = cv2.dilate(model.predict_teeth(scan).mask, np.ones((41, 41)))[::8, ::8]
    return Radiograph(cv2.inpaint(scan.pixels[::8, ::8].copy(), teeth, 3, cv2.INPAINT_TELEA))


def test_edentulous_panoramic_has_no_teeth_and_a_note(model, shared_data):
    predicted = model.predict_teeth(
        inpaint_teeth(model, read_scan(shared_data / "caries/panoramics/images/1008.jpg"))
    )
    assert (predicted.view, predicted.teeth, predicted.notes) == (
        View.PANORAMIC,
        [],
        ["No teeth were found."],
    )


def test_edentulous_panoramic_is_not_rejected(model, real_scan):
    predicted = model.predict_teeth(inpaint_teeth(model, real_scan))
    assert predicted.view is View.PANORAMIC
    assert sum(tooth.confidence for tooth in predicted.teeth) < 0.3


@pytest.mark.parametrize("name", ["periapical-0.dcm", "periapical-0.rvg"])
def test_intraoral_teeth_are_unnumbered(model, shared_data, name):
    predicted = model.predict_teeth(Radiograph(read_scan(shared_data / "intraoral" / name).pixels))
    assert predicted.view is View.INTRAORAL
    assert predicted.teeth
    assert all(tooth.fdi is None and tooth.label > 100 for tooth in predicted.teeth)
    assert "not trained" in predicted.notes[0]


def draw_invoice():
    page = np.full((1100, 800), 255, np.uint8)
    for line in range(20):
        cv2.putText(page, f"Visit {line}: check-up, {line * 17} EUR", (60, 80 + 45 * line), 0, 1, 0, 2)
    return page


@pytest.mark.parametrize(
    ("pixels", "reason"),
    [
        (load_sample_image("china.jpg")[..., 1], "does not look like"),
        (draw_invoice(), "does not look like"),
        (np.random.default_rng(0).integers(0, 4096, (500, 900), np.uint16), "does not look like"),
        (np.full((500, 900), 7, np.uint8), "blank"),
        (np.eye(20, dtype=np.uint8), "too small"),
        (np.eye(100, 5000, dtype=np.uint8), "too narrow"),
    ],
    ids=["photo", "document", "noise", "blank", "icon", "strip"],
)
def test_non_dental_images_are_rejected(model, pixels, reason):
    with pytest.raises(UnusableScanError, match=reason):
        model.predict_teeth(Radiograph(pixels))


def test_inverted_panoramic_is_rejected_as_negative(model, real_scan):
    with pytest.raises(UnusableScanError, match="negative"):
        model.predict_teeth(Radiograph(~real_scan.pixels))


def test_no_tooth_is_detected_in_the_image_corners_or_the_nose(model, shared_data):
    for image in list_images(shared_data, RESTORED, Split.VALIDATION)[:4]:
        mask = model.predict_teeth(image.read_radiograph()).mask
        assert not mask[: len(mask) // 5].any()


def test_mixed_dentition_gets_primary_numbers(model, shared_data):
    """In this child the first permanent molars stand behind the primary second molars."""
    predicted = model.predict_teeth(read_scan(shared_data / "numbering/images/cate6-00036.jpg"))
    assert {16, 26, 36, 46, 55, 65, 75, 85, 84} <= {tooth.fdi for tooth in predicted.teeth}
