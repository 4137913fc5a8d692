import shutil
from itertools import permutations, product

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.digest import compute_content_hash
from dentpipe.imaging.orientation import get_axis_code, reorder_axes
from dentpipe.imaging.read import read_scan, read_volume
from dentpipe.imaging.serialization import load_scan, save_scan
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series, write_nifti
from dentpipe_tests import builders as build

CODES = ["".join(code) for axes in permutations(("LR", "PA", "SI")) for code in product(*axes)]


def get_centroid(volume, label):
    return volume.to_patient(np.argwhere(volume.voxels == label).mean(axis=0))


def assert_same(actual, expected):
    actual = reorder_axes(actual, get_axis_code(expected.affine))
    np.testing.assert_array_equal(actual.voxels, expected.voxels)
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-4)


@pytest.mark.parametrize("code", CODES)
def test_read_scan_preserves_laterality_in_every_orientation_and_format(code, tmp_path):
    expected = build.make_tooth_labels()
    stored_volume = reorder_axes(expected, code)
    write_nifti(stored_volume, tmp_path / "a.nii.gz")
    write_dicom_series(stored_volume, tmp_path / "series")
    itk_image = SimpleITK.ReadImage(tmp_path / "a.nii.gz")
    index = np.argwhere(SimpleITK.GetArrayFromImage(itk_image) == 16).mean(axis=0)[::-1]
    assert itk_image.TransformContinuousIndexToPhysicalPoint(index) == pytest.approx(
        [-6.65, 12.9, -28], abs=1e-4
    )
    SimpleITK.WriteImage(itk_image, tmp_path / "a.nrrd")
    SimpleITK.WriteImage(itk_image, tmp_path / "a.mha", useCompression=True)

    assert get_axis_code(stored_volume.affine) == code
    for name in ("a.nii.gz", "series", "a.nrrd", "a.mha"):
        actual = read_scan(tmp_path / name)
        assert get_centroid(actual, 16)[0] < get_centroid(actual, 36)[0]
        assert_same(actual, expected)
        assert compute_content_hash(actual) == compute_content_hash(expected)


@given(st.sampled_from(CODES), st.tuples(*[st.integers(-40, 40)] * 3), st.integers(0, 999))
def test_read_series_handles_oblique_shuffled_rounded_rescaled_slices(tmp_path_factory, code, angles, seed):
    directory, rng = tmp_path_factory.mktemp("series"), np.random.default_rng(seed)
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    expected = Volume(build.make_tooth_labels().voxels.astype(np.int16) * 4, rotation @ build.AFFINE)
    paths = write_dicom_series(reorder_axes(expected, code), directory)
    for path, instance_number in zip(paths, rng.permutation(len(paths)).tolist(), strict=True):
        image = pydicom.dcmread(path)
        slope, intercept = rng.choice([0.5, 1, 2]), -2 * int(rng.integers(500))
        image.PixelData = ((image.pixel_array - intercept) / slope).astype(np.int16).tobytes()
        image.RescaleSlope, image.RescaleIntercept, image.InstanceNumber = slope, intercept, instance_number
        image.ImagePositionPatient = np.round(image.ImagePositionPatient, 2).tolist()
        image.ImageOrientationPatient = np.round(image.ImageOrientationPatient, 4).tolist()
        path.unlink()
        image.save_as(directory / f"I{instance_number}")

    actual = read_scan(directory)

    assert actual.voxels.dtype == np.int16
    for label in (16 * 4, 36 * 4):
        assert get_centroid(actual, label) == pytest.approx(get_centroid(expected, label), abs=0.02)


def test_read_series_matches_itk(tmp_path):
    paths = write_dicom_series(reorder_axes(build.make_volume(), "ASL"), tmp_path)
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(paths[0].parent)))
    actual = read_scan(tmp_path)
    np.testing.assert_array_equal(actual.voxels, SimpleITK.GetArrayFromImage(image))
    assert actual.to_patient(np.array([1, 2, 3])) == pytest.approx(
        image.TransformIndexToPhysicalPoint([3, 2, 1])
    )


def test_read_series_keeps_gantry_tilt_shear(tmp_path):
    tilted_volume = Volume(build.make_volume().voxels, build.AFFINE + np.outer([0, 0.1, 0, 0], [1, 0, 0, 0]))
    write_dicom_series(tilted_volume, tmp_path)
    assert_same(read_scan(tmp_path), tilted_volume)


def test_write_nifti_qform_matches_itk_for_tilted_series(tmp_path):
    tilted_volume = Volume(
        build.make_tooth_labels().voxels, build.AFFINE + np.outer([0, 0.2, 0, 0], [1, 0, 0, 0])
    )
    series = SimpleITK.ReadImage(write_dicom_series(tilted_volume, tmp_path))
    write_nifti(tilted_volume, tmp_path / "teeth.nii")
    mask = SimpleITK.ReadImage(tmp_path / "teeth.nii")
    for corner in ((0, 0, 0), mask.GetSize()):
        position = series.TransformIndexToPhysicalPoint(corner)
        assert mask.TransformIndexToPhysicalPoint(corner) == pytest.approx(position, abs=1e-3)
    assert_same(read_volume(tmp_path / "teeth.nii"), tilted_volume)


def test_voxel_size_limit_ignores_gantry_tilt(tmp_path):
    tilted_volume = Volume(
        build.make_volume().voxels, build.AFFINE + np.outer([0, 0.3, 0.5, 0], [1, 0, 0, 0])
    )
    write_dicom_series(tilted_volume, tmp_path)
    assert_same(read_scan(tmp_path), tilted_volume)


def test_write_nifti_converts_big_endian_voxels(tmp_path):
    write_nifti(Volume(build.make_volume().voxels.astype(">i2"), build.AFFINE), tmp_path / "a.nii")
    assert_same(read_scan(tmp_path / "a.nii"), build.make_volume())


@pytest.mark.parametrize(
    "syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless]
)
def test_read_scan_decodes_lossless_signed_values(syntax, tmp_path):
    for path in [*build.write_series(tmp_path / "series"), tmp_path / "one"]:
        if not path.exists():
            build.save_dataset(build.make_multiframe(build.make_volume(), enhanced=True), path)
        build.compress_dicom(path, syntax)
    assert_same(read_scan(tmp_path / "series"), build.make_volume())
    assert_same(read_scan(tmp_path / "one"), build.make_volume())


@pytest.mark.parametrize("enhanced", [True, False])
def test_read_scan_reads_multiframe(enhanced, tmp_path):
    build.save_dataset(build.make_multiframe(build.make_volume(), enhanced=enhanced), tmp_path / "one")
    assert_same(read_scan(tmp_path / "one"), build.make_volume())


def test_multiframe_without_pixel_spacing_has_cubic_voxels(tmp_path):
    build.edit_tags(
        build.save_dataset(build.make_multiframe(build.make_volume(), enhanced=False), tmp_path / "a"),
        PixelSpacing=None,
    )
    assert read_scan(tmp_path / "a").spacing == pytest.approx([0.5] * 3)


@pytest.mark.parametrize(
    "encoding", ["bare implicit", "bare explicit", "no preamble", "big endian", "deflated"]
)
def test_read_series_reads_uncompressed_encodings(encoding, tmp_path):
    for path in build.write_series(tmp_path):
        image = pydicom.dcmread(path)
        if encoding.startswith("bare"):
            del image.SOPInstanceUID, image.SeriesInstanceUID, image.StudyInstanceUID, image.SOPClassUID
            pydicom.Dataset(dict(image.items())).save_as(path, implicit_vr=encoding == "bare implicit")
        elif encoding == "no preamble":
            path.write_bytes(path.read_bytes()[132:])
        elif encoding == "big endian":
            image.PixelData = image.pixel_array.astype(">i2").tobytes()
            image.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
            pydicom.dcmwrite(path, image, implicit_vr=False, little_endian=False)
        else:
            image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
            image.save_as(path)
        path.rename(path.with_suffix(""))
    assert_same(read_scan(tmp_path), build.make_volume())


def set_unknown_syntax(paths):
    build.compress_dicom(paths[2], uid.JPEG2000Lossless)
    paths[2].write_bytes(paths[2].read_bytes().replace(b"10008.1.2.4.90", b"10008.1.2.4.77"))


def truncate_jpeg(paths):
    build.compress_dicom(paths[2], uid.JPEGLosslessSV1)
    build.truncate_file(paths[2])


FAULTS = [
    ("missing slices: 1 of 6", lambda paths: paths[2].unlink()),
    ("duplicate slices", lambda paths: shutil.copy(paths[2], paths[2].with_name("copy"))),
    ("pixel data is truncated", lambda paths: build.truncate_file(paths[5])),
    ("pixel data is truncated", lambda paths: build.edit_tags(paths[5], PixelData=None)),
    ("pixel data is truncated", truncate_jpeg),
    ("Unsupported transfer syntax", set_unknown_syntax),
    ("inconsistent geometry", lambda paths: build.edit_tags(paths[1], PixelSpacing=[0.5, 0.5])),
    (
        "inconsistent geometry",
        lambda paths: build.edit_tags(paths[1], ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
    ),
    ("inconsistent geometry", lambda paths: build.edit_tags(paths[1], ImagePositionPatient=[0, 11.5, -29.5])),
    ("no orientation", lambda paths: [build.edit_tags(path, ImageOrientationPatient=None) for path in paths]),
    ("no orientation", lambda paths: [build.edit_tags(path, ImagePositionPatient=None) for path in paths]),
    (
        "over the limit of 1.0 mm",
        lambda paths: [build.edit_tags(path, PixelSpacing=[1.2, 1.2]) for path in paths],
    ),
    (
        "the limit is 1,500,000,000",
        lambda paths: [build.edit_tags(p, Rows=60000, Columns=60000) for p in paths],
    ),
]


@pytest.mark.parametrize(("reason", "inject_fault"), FAULTS)
def test_read_series_rejects_invalid_series_with_reason(reason, inject_fault, tmp_path):
    inject_fault(build.write_series(tmp_path))
    with pytest.raises(UnusableScanError, match=reason):
        read_scan(tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
def test_truncated_volume_error_omits_file_name(name, zipped, tmp_path, capfd):
    path = tmp_path / ("zzcanary" + name + ".gz" * (zipped and name == "a.nii"))
    image = SimpleITK.GetImageFromArray(build.make_volume().voxels)
    SimpleITK.WriteImage(image, path, useCompression=zipped)
    with pytest.raises(UnusableScanError, match="truncated") as error:
        read_scan(build.truncate_file(path))
    assert "zzcanary" not in str(error.value) + str(capfd.readouterr())


def test_volume_without_orientation_requires_override(tmp_path):
    image = nibabel.Nifti1Image(build.make_tooth_labels().voxels.T, None)
    image.header.set_zooms((0.3, 0.4, 0.5))
    nibabel.save(image, tmp_path / "a.nii")
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 12 10 6\nspacings: 0.3 0.4 0.5\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + build.make_tooth_labels().voxels.tobytes())
    for path in tmp_path.iterdir():
        for orientation_override in (None, "HEADER"):
            with pytest.raises(UnusableScanError, match="no orientation"):
                read_scan(path, orientation_override)
        lps_scan, rps_scan = read_scan(path, "LPS"), read_scan(path, "RPS")
        assert get_centroid(lps_scan, 16)[0] < get_centroid(lps_scan, 36)[0]
        assert get_centroid(rps_scan, 16)[0] > get_centroid(rps_scan, 36)[0]
        assert compute_content_hash(lps_scan) != compute_content_hash(rps_scan)


def test_read_scan_rejects_qform_that_mirrors_sform(tmp_path):
    image = nibabel.Nifti1Image(build.make_tooth_labels().voxels.T, np.eye(4))
    image.set_qform(np.diag([-1, 1, 1, 1]), code=1, update_affine=False)
    nibabel.save(image, tmp_path / "a.nii")
    with pytest.raises(UnusableScanError, match="mirror images"):
        read_scan(tmp_path / "a.nii")


def test_read_nifti_applies_scaling_and_units_and_drops_fourth_axis(tmp_path):
    image = nibabel.Nifti2Image(
        (build.make_volume().voxels.T[..., None] + 1000).astype(">u2"), np.diag([3e-4] * 3 + [1])
    )
    image.header.set_slope_inter(1, -1000)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii.gz")
    actual = read_scan(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(actual.voxels, build.make_volume().voxels)
    assert actual.spacing == pytest.approx([0.3] * 3)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [((-5.0, 9.0), np.int16), ((0, 60000), np.uint16), ((-5, 60000), "f4"), ((0.25, 1), "f4")],
)
def test_read_volume_uses_smallest_exact_dtype(values, dtype, tmp_path):
    source_volume = Volume(np.resize(np.float32(values), build.SHAPE), build.AFFINE)
    write_nifti(source_volume, tmp_path / "a.nii")
    actual = read_volume(tmp_path / "a.nii")
    assert actual.voxels.dtype == dtype
    assert_same(actual, source_volume)
    assert compute_content_hash(actual) == compute_content_hash(source_volume)


def test_content_hash_depends_on_voxels_and_spacing(tmp_path):
    scan, modified_scan = build.make_volume(), build.make_volume()
    modified_scan.voxels[3, 4, 5] += 1
    rescaled_scan = Volume(scan.voxels, scan.affine @ np.diag([0.9, 1, 1, 1]))
    save_scan(scan, tmp_path / "packed")
    assert (
        len(
            {
                compute_content_hash(volume)
                for volume in (scan, load_scan(tmp_path / "packed"), modified_scan, rescaled_scan)
            }
        )
        == 3
    )
