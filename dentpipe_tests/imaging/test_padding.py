import numpy as np
import pytest
from pydicom import uid
from scipy.ndimage import gaussian_filter

from dentpipe.imaging.digest import compute_content_hash
from dentpipe.imaging.orientation import reorder_axes
from dentpipe.imaging.read import read_scan, read_volume
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series, write_mha, write_nifti
from dentpipe_tests import builders as build

Z, Y, X = np.indices((12, 48, 48))
RADIUS = np.hypot(Y - 23.5, X - 23.5)
PADDING_MASKS = {"cylinder": RADIUS > 25, "with blank slices": (RADIUS > 20) | (Z < 4), "one side": X < 9}


def make_head(padding_mask, padding):
    """Air of 0, soft tissue, bone, and a crown that saturates at 4095 and is cut by the top slice."""
    voxels = np.select([(RADIUS < 3) & (Z > 6), RADIUS < 8, RADIUS < 15], [4095, 2200, 1000], 0)
    voxels += (voxels < 4095) * np.random.default_rng(0).integers(0, 50, voxels.shape)
    return Volume(np.where(padding_mask, padding, voxels).astype(np.uint16), build.AFFINE)


@pytest.mark.parametrize("padding", [65535, 32767, 4095])
@pytest.mark.parametrize("padding_mask", PADDING_MASKS.values(), ids=PADDING_MASKS)
def test_read_scan_replaces_bright_padding_in_any_format_and_axis_order(padding_mask, padding, tmp_path):
    write_dicom_series(make_head(padding_mask, padding), tmp_path / "ct")
    write_nifti(reorder_axes(make_head(padding_mask, padding), "AIR"), tmp_path / "a.nii.gz")
    write_mha(reorder_axes(make_head(padding_mask, padding), "LSP"), tmp_path / "a.mha")
    assert {compute_content_hash(read_scan(path)) for path in tmp_path.iterdir()} == {
        compute_content_hash(make_head(padding_mask, 0))
    }


def test_padding_above_int16_range_keeps_int16_dtype(tmp_path):
    for path in write_dicom_series(make_head(PADDING_MASKS["cylinder"], 65535), tmp_path):
        build.edit_tags(path, RescaleIntercept=-1000)
    voxels = read_scan(tmp_path).voxels
    assert voxels.dtype == np.int16
    np.testing.assert_array_equal(voxels + 1000, make_head(PADDING_MASKS["cylinder"], 0).voxels)


def test_read_scan_replaces_padding_after_lossy_compression(tmp_path):
    for path in write_dicom_series(make_head(PADDING_MASKS["cylinder"], 4095), tmp_path):
        build.compress_dicom(path, uid.JPEGExtended12Bit)
    np.testing.assert_allclose(
        read_scan(tmp_path).voxels, make_head(PADDING_MASKS["cylinder"], 0).voxels, atol=5
    )


@pytest.mark.parametrize("padding", [0, 1000, 2200], ids=["air", "water", "bone"])
def test_read_scan_keeps_padding_within_tissue_range(padding, tmp_path):
    scan = make_head(PADDING_MASKS["cylinder"], padding)
    write_dicom_series(scan, tmp_path)
    np.testing.assert_array_equal(read_scan(tmp_path).voxels, scan.voxels)


def test_read_volume_keeps_label_in_corners(tmp_path):
    labels = Volume(PADDING_MASKS["one side"] * np.uint8(48), build.AFFINE)
    write_nifti(labels, tmp_path / "a.nii")
    np.testing.assert_array_equal(read_volume(tmp_path / "a.nii").voxels, labels.voxels)


def make_hounsfield_volume():
    """Air is clipped at -1000, so all corners have that value."""
    return np.select([RADIUS < 8, RADIUS < 15], [1200, 40], -1000).astype(np.int16)


UNPADDED = {
    "blank slices far below air": np.where(Z < 2, -32768, make_hounsfield_volume()),
    "saturated bone in the corners": gaussian_filter(np.where(RADIUS > 20, 300.0, 60), 1.5).clip(0, 255),
    "inverted scan": -gaussian_filter(make_hounsfield_volume() + (RADIUS < 4) * 1500, 1),
}


@pytest.mark.parametrize("voxels", UNPADDED.values(), ids=UNPADDED)
def test_read_scan_keeps_measured_corner_values(voxels, tmp_path):
    write_nifti(Volume(voxels.astype(np.int16), build.AFFINE), tmp_path / "a.nii")
    np.testing.assert_array_equal(read_scan(tmp_path / "a.nii").voxels, voxels.astype(np.int16))


def test_low_outlier_does_not_cause_tissue_replacement(tmp_path):
    voxels = make_head(RADIUS > 12, 4095).voxels.astype(np.int16)
    voxels[1, 24, 24] = -32768
    write_nifti(Volume(voxels, build.AFFINE), tmp_path / "a.nii")
    np.testing.assert_array_equal(read_scan(tmp_path / "a.nii").voxels[RADIUS <= 12], voxels[RADIUS <= 12])
