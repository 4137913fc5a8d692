import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dentpipe.imaging.resample import (
    blur_volume,
    build_centered_affine,
    build_grid_affine,
    crop_volume,
    downsample_volume,
    resample_volume,
    sample_lines,
)
from dentpipe.imaging.volume import Volume, transform_points

SLOPE = np.array([3.0, -2.0, 5.0])
seeds = st.integers(0, 2**32 - 1)


def get_voxel_positions(affine, shape):
    return transform_points(affine, np.moveaxis(np.indices(shape), 0, -1))


def make_ramp(rng):
    """A linear function of position, on a rotated, mirrored, anisotropic grid of about 12 mm."""
    spacing = rng.uniform(0.15, 0.6, 3)
    shape = (12 / spacing).astype(int)
    axis_vectors = Rotation.random(rng=rng).as_matrix() * spacing * rng.choice([-1, 1], 3)
    affine = build_centered_affine(np.zeros(3), axis_vectors, shape)
    return Volume(get_voxel_positions(affine, shape) @ SLOPE, affine)


@given(seeds)
def test_resample_volume_preserves_patient_coordinates(seed):
    rng = np.random.default_rng(seed)
    shape = (4, 5, 6)
    affine = build_centered_affine(
        np.zeros(3), Rotation.random(rng=rng).as_matrix() * rng.uniform(0.2, 0.9), shape
    )
    actual = resample_volume(make_ramp(rng), affine, shape).voxels
    np.testing.assert_allclose(actual, get_voxel_positions(affine, shape) @ SLOPE, atol=1e-3)


@given(seeds)
def test_downsample_and_crop_preserve_patient_coordinates(seed):
    downsampled_volume = crop_volume(
        downsample_volume(make_ramp(np.random.default_rng(seed)), 1.3), np.s_[1:6, 2:7, 3:8]
    )
    assert downsampled_volume.spacing.min() > 0.65 and downsampled_volume.spacing.max() < 1.31
    np.testing.assert_allclose(
        downsampled_volume.voxels,
        get_voxel_positions(downsampled_volume.affine, (5, 5, 5)) @ SLOPE,
        atol=1e-3,
    )


@given(seeds)
def test_sample_lines_interpolates_at_start_plus_offset(seed):
    rng = np.random.default_rng(seed)
    start_points, offsets = rng.uniform(-1.5, 1.5, (4, 3, 3)), rng.uniform(-1.5, 1.5, (5, 3))
    expected = (start_points[:, :, None] + offsets) @ SLOPE
    np.testing.assert_allclose(sample_lines(make_ramp(rng), start_points, offsets), expected, atol=1e-3)


def test_resample_volume_fills_outside():
    cube = Volume(np.ones((4, 4, 4), np.int16), np.eye(4))
    assert resample_volume(
        cube, build_grid_affine([3, 1, 1], 1), (2, 1, 1), fill=-7
    ).voxels.ravel().tolist() == [1, -7]
    assert (resample_volume(cube, build_grid_affine([50, 0, 0], 1), (2, 2, 2), fill=-7).voxels == -7).all()


def test_blur_volume_matches_scipy():
    voxels = np.random.default_rng(0).random((12, 13, 14), np.float32)
    np.testing.assert_allclose(
        blur_volume(voxels, 1.1), ndimage.gaussian_filter(voxels, 1.1, mode="mirror"), atol=2e-3
    )


@settings(max_examples=5)
@given(seeds)
def test_resample_volume_matches_scipy_across_blocks_and_edges(seed):
    """The grid spans many blocks, so this checks their boundaries."""
    rng = np.random.default_rng(seed)
    noise = Volume(rng.integers(0, 1000, (200, 190, 60), np.int16), np.eye(4))
    shape = (130, 140, 40)
    affine = build_centered_affine(rng.uniform(0, 100, 3), Rotation.random(rng=rng).as_matrix() * 1.9, shape)
    expected = ndimage.affine_transform(
        noise.voxels, affine, output_shape=shape, output=float, order=1, mode="grid-constant", cval=-50
    )
    np.testing.assert_allclose(resample_volume(noise, affine, shape, fill=-50).voxels, expected, atol=1)


def test_downsample_volume_returns_block_means():
    voxels = np.random.default_rng(0).integers(-1000, 3000, (47, 301, 290), np.int16)
    actual = downsample_volume(
        Volume(voxels.T.copy().T, build_grid_affine([0, 0, 0], np.array([0.4, 0.25, 0.2]))), 0.8
    )
    expected = voxels[:46, :300, :288].reshape(23, 2, 100, 3, 72, 4).mean((1, 3, 5))
    np.testing.assert_allclose(actual.voxels, expected, atol=0.01)
