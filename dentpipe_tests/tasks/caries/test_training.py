import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.errors import DentpipeError
from dentpipe.tasks.caries.model import load_caries_model
from dentpipe.tasks.caries.training.calibration import calibrate_view
from dentpipe.tasks.caries.training.examples import build_example
from dentpipe.tasks.caries.training.patches import sample_patches
from dentpipe.tasks.caries.training.train import compute_caries_loss, train_caries
from dentpipe.tasks.caries.unet import UNetCariesModel, ViewSettings
from dentpipe.teeth.crop import CropTransform
from dentpipe.teeth.result import View
from dentpipe.training.loop import Schedule

CAVITY = np.s_[95:115, 170:190]
IDENTITY = CropTransform(np.s_[:, :], 1)
CONFIG = {
    "auxiliary_classes": ["filling"],
    "thresholds": {"part": {"flip_count": 1}},
}


def create_mask(*windows, shape=(300, 400)):
    mask = np.zeros(shape, bool)
    for window in windows:
        mask[window] = True
    return mask


def test_trained_model_segments_cavity_after_save_and_load(draw_molars, tmp_path):
    radiograph, teeth = draw_molars(cavity=CAVITY)
    lesions = create_mask(CAVITY)
    example = build_example(
        radiograph.normalize_intensity(), teeth.view, CropTransform.from_teeth(teeth), lesions
    )
    torch.manual_seed(0)
    model = UNetCariesModel.from_config(CONFIG)
    train_caries(
        model.network, [example], Schedule(steps=40, learning_rate=0.01), tmp_path / "network", patch_size=96
    )
    model.save(tmp_path / "model", trained_on=[])
    predicted = load_caries_model(tmp_path / "model").predict_caries(radiograph, teeth).mask
    assert (predicted & lesions).sum() / (predicted | lesions).sum() > 0.5


def test_training_rejects_examples_without_lesions(tmp_path):
    example = build_example(np.zeros((300, 400)), View.PARTIAL, IDENTITY, create_mask())
    network = UNetCariesModel.from_config(CONFIG).network
    with pytest.raises(DentpipeError, match="labelled lesion"):
        train_caries(network, [example], Schedule(steps=1), tmp_path / "network")


@given(st.integers(0, 2**31))
def test_augmented_labels_stay_aligned_with_image(seed):
    lesions = create_mask(np.s_[40:90, 50:110], shape=(128, 160))
    example = build_example(
        lesions * 0.6 + 0.2, View.PARTIAL, IDENTITY, lesions, auxiliary_masks={1: lesions}
    )
    images, targets, _, bits, *_ = sample_patches([example], 1, 128, np.random.default_rng(seed))
    image, target = torch.nn.functional.avg_pool2d(images, 2)[0, 0], targets[0, 0]
    shifts = [(dy, dx) for dy in (-2, 0, 2) for dx in (-2, 0, 2)]
    assert max(shifts, key=lambda shift: (target.roll(shift, (0, 1)) * image).sum()) == (0, 0)
    assert ((bits == 2) == (targets > 0.5)).float().mean() > 0.98


def test_box_is_lesion_in_its_core_and_unknown_in_its_corners():
    box = np.array([100, 100, 160, 140])
    example = build_example(np.zeros((300, 400)), View.INTRAORAL, IDENTITY, create_mask(), lesion_boxes=[box])
    core, corner, outside = (120, 130), (102, 102), (20, 20)
    assert [example.target[point] for point in (core, corner, outside)] == [1, 0, 0]
    assert [example.loss_weights[point] > 0 for point in (core, corner, outside)] == [True, False, True]


@pytest.mark.parametrize(
    ("lesions", "auxiliary_masks", "expected"),
    [(create_mask(CAVITY), {}, [True, False, False]), (None, {1: create_mask(CAVITY)}, [False, False, True])],
    ids=["caries only", "second auxiliary class only"],
)
def test_unlabelled_classes_get_no_gradient(lesions, auxiliary_masks, expected):
    example = build_example(
        np.zeros((300, 400)), View.PARTIAL, IDENTITY, lesions, auxiliary_masks=auxiliary_masks
    )
    _, *targets = sample_patches([example], 4, 64, np.random.default_rng(0))
    outputs = torch.zeros(4, 4, 32, 32, requires_grad=True)
    compute_caries_loss(outputs, *targets).backward()
    assert [bool(outputs.grad[:, channel].any()) for channel in (0, 2, 3)] == expected


def test_calibrated_confidence_equals_precision():
    """Regions with peak 0.99 are lesions in 9 of 10 images, and those with peak 0.6 in 1 of 10."""
    strong, weak, shape = np.s_[4:12, 4:12], np.s_[20:28, 20:28], (32, 32)
    probabilities = 0.99 * create_mask(strong, shape=shape) + 0.6 * create_mask(weak, shape=shape)
    examples = [
        build_example(np.zeros(shape), View.PARTIAL, IDENTITY, create_mask(window, shape=shape))
        for window in 5 * (9 * [strong] + [weak])
    ]
    settings = calibrate_view(ViewSettings(), [probabilities] * len(examples), examples)
    confidence = settings.filter_probabilities(probabilities)
    assert confidence[strong] == pytest.approx(0.9, abs=0.02)
    assert not confidence[weak].any()
    assert calibrate_view(ViewSettings(), [probabilities], examples[:1]) == ViewSettings()
