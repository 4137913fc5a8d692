"""Series with non-default High Bit or inverted values."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from dentpipe.imaging.read import read_scan
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series
from dentpipe_tests import builders as build

HEAD = np.full((6, 20, 20), -1024, np.int16)
"""The first and last slices are blank, so they do not reveal the encoding."""
HEAD[1:-1, 4:16, 4:16] = np.random.default_rng(0).integers(0, 100, (4, 12, 12))
HEAD[1:-1, 8:11, 8:11] = 2001


def write_and_read_series(directory, stored, syntax=None, **tags):
    for path in write_dicom_series(Volume(stored, build.AFFINE), directory):
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            dataset = pydicom.dcmread(path)
            dataset.file_meta.TransferSyntaxUID = syntax
            dataset.save_as(path)
        elif syntax:
            build.compress_dicom(path, syntax)
        build.edit_tags(path, **tags)
    return read_scan(directory).voxels


@pytest.mark.parametrize("shift", [4, 0], ids=["high bits", "low bits despite header"])
@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(
    "syntax",
    [None, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless],
)
def test_read_series_shifts_12_bits_with_high_bit_15(syntax, signed, shift, tmp_path):
    stored_voxels, intercept = (HEAD, 0) if signed else ((HEAD + 1024).astype(np.uint16), -1024)
    actual = write_and_read_series(
        tmp_path, stored_voxels << shift, syntax, BitsStored=12, HighBit=15, RescaleIntercept=intercept
    )
    np.testing.assert_array_equal(actual, HEAD)


@pytest.mark.parametrize("stored", [~HEAD, HEAD], ids=["inverted values", "inverted display only"])
@pytest.mark.parametrize(
    ("photometric", "shape"), [("MONOCHROME1", None), ("MONOCHROME1", "INVERSE"), ("MONOCHROME2", "INVERSE")]
)
def test_read_series_returns_bright_teeth_for_inverse_header(photometric, shape, stored, tmp_path):
    actual = write_and_read_series(
        tmp_path, stored, PhotometricInterpretation=photometric, PresentationLUTShape=shape
    )
    np.testing.assert_array_equal(actual, HEAD)
