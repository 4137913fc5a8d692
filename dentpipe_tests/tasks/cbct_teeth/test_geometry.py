import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dentpipe.imaging.resample import build_grid_affine
from dentpipe.imaging.volume import Volume, transform_points
from dentpipe.tasks.cbct_teeth.coarse import fit_occlusal_frame
from dentpipe.tasks.cbct_teeth.roi import ROI_SHAPE, Roi
from dentpipe.teeth.arch import Arch, fit_arch
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.intensity import IntensityNormalizer, estimate_normalizer
from dentpipe.teeth.trough import PANORAMA_SIZE, Trough

arches = st.builds(
    Arch, st.floats(-9, 9), st.floats(-30, 0), st.floats(-0.35, 0.35), st.floats(1.25, 1.5), st.floats(19, 26)
)
tilts = st.tuples(*[st.floats(-20, 20)] * 3).map(
    lambda d: Rotation.from_euler("xyz", d, degrees=True).as_matrix()
)


def sample_arch_points(arch, start, stop):
    rng = np.random.default_rng(0)
    s = rng.uniform(start, stop, 2000)
    return arch.to_xy(s, rng.uniform(-4, 4, len(s))), (s > 0).astype(float)


def test_arch_opens_posteriorly_with_positive_s_on_patient_left():
    assert (Arch().to_xy(50) > 20).all()
    np.testing.assert_allclose(Arch().to_xy(0, 5), [0, -5], atol=1e-9)


@given(arches, st.floats(-75, 75), st.floats(-7, 12))
def test_arch_coordinates_round_trip(arch, s, t):
    np.testing.assert_allclose(arch.to_arch_coordinates(arch.to_xy(s, t)), (s, t), atol=0.4)


@settings(max_examples=15)
@given(arches)
def test_fit_arch_recovers_midline(arch):
    assert np.linalg.norm(fit_arch(*sample_arch_points(arch, -55, 55)).to_xy(0) - arch.to_xy(0)) < 2


@settings(max_examples=15)
@given(arches, st.sampled_from([-1, 1]))
def test_fit_arch_keeps_side_of_unilateral_posterior_teeth(arch, side):
    points, is_left = sample_arch_points(arch, *sorted([20 * side, 55 * side]))
    s, t = fit_arch(points, is_left).to_arch_coordinates(points)
    assert (np.sign(s) == side).mean() > 0.98
    assert np.abs(t).max() < 7


@given(tilts)
def test_occlusal_frame_reduces_tilt(tilt):
    xy, _ = sample_arch_points(Arch(), -55, 55)
    heights = np.random.default_rng(1).uniform(0, 20, len(xy))
    frame = fit_occlusal_frame([np.column_stack([xy, side * heights]) @ tilt.T for side in (1, -1)])
    initial_tilt, residual_tilt = np.degrees(
        np.arccos(np.minimum([tilt[2, 2], frame[:3, 2] @ tilt[:, 2]], 1))
    )
    assert residual_tilt < 1 + initial_tilt / 3


@given(arches, tilts, st.floats(-60, 60), st.sampled_from(Jaw))
def test_roi_of_projected_mask_contains_the_object(arch, tilt, s, jaw):
    trough = Trough(jaw, build_grid_affine([80, 20, -60], tilt), arch, level=9)
    sphere_points = np.argwhere(((np.indices((21, 21, 21)) - 10) ** 2).sum(0) < 100) * 0.3 - 3
    center = trough.to_patient(s, 2, 14)
    mask = trough.project_points(center + sphere_points)
    assert np.argwhere(mask).mean(0) + 0.5 == pytest.approx(
        [PANORAMA_SIZE[1] / 2 - 10, PANORAMA_SIZE[0] / 2 + 2 * s], abs=0.7
    )

    roi = Roi(trough, mask, depth=2)
    loose_mask, tight_mask = roi.compute_region_masks()
    assert np.linalg.norm(transform_points(roi.affine, (np.array(ROI_SHAPE) - 1) / 2) - center) < 0.6
    assert tight_mask[
        tuple(Volume(tight_mask, roi.affine).to_index(center + 0.8 * sphere_points).round().astype(int).T)
    ].all()
    assert (loose_mask >= tight_mask).all() and loose_mask.sum() > tight_mask.sum()


@pytest.mark.parametrize("surroundings", [-1000, -3024, 0], ids=["air", "padding", "no air"])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.4, 420), (12, 15000)])
def test_normalizer_is_invariant_to_gain_offset_and_background(surroundings, gain, offset):
    voxels = np.full((50, 50, 50), float(surroundings))
    voxels[8:42, 8:42, 8:42] = 0
    voxels[14:36, 18:32, 18:32] = 1200
    voxels += np.random.default_rng(0).normal(0, 30, voxels.shape)
    normalizer = estimate_normalizer(Volume(voxels * gain + offset, build_grid_affine([0, 0, 0], 2)))
    assert normalizer.normalize_values(np.array([0, 1200]) * gain + offset) == pytest.approx([0, 1], abs=0.06)


def test_normalizer_handles_constant_and_saturated_scans():
    voxels = np.full((30, 30, 30), 60, np.uint8)
    assert estimate_normalizer(Volume(voxels, build_grid_affine([0, 0, 0], 2))) is None
    voxels[8:22, 10:20, 10:20] = 255
    assert estimate_normalizer(Volume(voxels, build_grid_affine([0, 0, 0], 2))) == IntensityNormalizer(
        60, 255
    )
