import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.dicom.write import attach_pixel_data, build_xray_dataset
from dentpipe.imaging.digest import compute_content_hash
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.serialization import load_scan, save_scan
from dentpipe_tests import builders as build

UINT8_PIXELS = build.make_pixels()
SHIFTED_PIXELS = UINT8_PIXELS.astype(np.uint16) * 16


def write_palette_png(path):
    image = Image.fromarray(255 - UINT8_PIXELS)
    image.putpalette([255 - index for index in range(256) for _ in "rgb"])
    image.save(path, "PNG")


def write_rotated_png(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    build.write_image(path, np.rot90(UINT8_PIXELS), format="PNG", exif=exif)


def make_png_writer(*channels):
    return lambda path: path.write_bytes(imagecodecs.png_encode(np.dstack(channels)))


def make_tiff_writer(values, photometric, **options):
    return lambda path: tifffile.imwrite(path.with_suffix(".tif"), values, photometric=photometric, **options)


def make_12_bit_dicom_writer(values, photometric="MONOCHROME2", high_bit=11, **tags):
    tags |= {"PhotometricInterpretation": photometric, "BitsStored": 12, "HighBit": high_bit}
    return lambda path: build.write_dicom_xray(path, values=values, **tags)


UINT12_PIXELS = SHIFTED_PIXELS + UINT8_PIXELS[::-1] % 16
OPAQUE = np.full_like(UINT12_PIXELS, 65535)
ENCODINGS = {
    "png rgb 16": (UINT12_PIXELS, make_png_writer(UINT12_PIXELS, UINT12_PIXELS, UINT12_PIXELS)),
    "bigtiff": (UINT12_PIXELS, make_tiff_writer(UINT12_PIXELS, "minisblack", bigtiff=True)),
    "bigtiff rgb 16": (UINT12_PIXELS, make_tiff_writer(np.dstack([UINT12_PIXELS] * 3), "rgb", bigtiff=True)),
    "png rgba 16": (UINT12_PIXELS, make_png_writer(UINT12_PIXELS, UINT12_PIXELS, UINT12_PIXELS, OPAQUE)),
    "png grey and alpha 16": (UINT12_PIXELS, make_png_writer(UINT12_PIXELS, OPAQUE)),
    "tiff rgb 16": (
        UINT12_PIXELS,
        make_tiff_writer(np.dstack([UINT12_PIXELS] * 3), "rgb", compression="lzw", byteorder=">"),
    ),
    "tiff planes 16": (
        UINT12_PIXELS,
        make_tiff_writer(np.stack([UINT12_PIXELS] * 3), "rgb", planarconfig="separate"),
    ),
    "tiff grey and alpha 16": (
        UINT12_PIXELS,
        make_tiff_writer(np.dstack([UINT12_PIXELS, OPAQUE]), "minisblack", extrasamples=[2]),
    ),
    "tiff inverse and alpha": (
        UINT12_PIXELS,
        make_tiff_writer(np.dstack([~UINT12_PIXELS, OPAQUE]), "miniswhite", extrasamples=[2]),
    ),
    "png rgb 8 stretched": (UINT8_PIXELS, make_png_writer(*[UINT8_PIXELS * np.uint16(257)] * 3)),
    "inverse": (
        UINT12_PIXELS,
        make_12_bit_dicom_writer(4095 - UINT12_PIXELS, PresentationLUTShape="INVERSE"),
    ),
    "monochrome1 inverse": (
        UINT12_PIXELS,
        make_12_bit_dicom_writer(4095 - UINT12_PIXELS, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    ),
    "monochrome1 identity": (
        UINT12_PIXELS,
        make_12_bit_dicom_writer(4095 - UINT12_PIXELS, "MONOCHROME1", PresentationLUTShape="IDENTITY"),
    ),
    "high bit 15": (UINT12_PIXELS, make_12_bit_dicom_writer(UINT12_PIXELS << 4, high_bit=15)),
    "high bit 15 over an overlay": (
        UINT12_PIXELS,
        make_12_bit_dicom_writer(UINT12_PIXELS << 4 | UINT8_PIXELS % 2, high_bit=15),
    ),
    "high bit 15 inverse": (
        UINT12_PIXELS,
        make_12_bit_dicom_writer(4095 - UINT12_PIXELS << 4, "MONOCHROME1", high_bit=15),
    ),
    "high bit 15 with values in low bits": (
        UINT12_PIXELS,
        make_12_bit_dicom_writer(UINT12_PIXELS, high_bit=15),
    ),
    "bmp": (UINT8_PIXELS, lambda path: build.write_image(path.with_suffix(".bmp"), UINT8_PIXELS)),
    "rgb": (UINT8_PIXELS, lambda path: build.write_image(path, np.dstack([UINT8_PIXELS] * 3), format="PNG")),
    "rgba": (UINT8_PIXELS, lambda path: build.write_image(path, np.dstack([UINT8_PIXELS] * 4), format="PNG")),
    "palette": (UINT8_PIXELS, write_palette_png),
    "exif": (UINT8_PIXELS, write_rotated_png),
    "tiff rotated": (
        UINT8_PIXELS,
        lambda path: build.write_image(path, np.rot90(UINT8_PIXELS), format="TIFF", tiffinfo={274: 6}),
    ),
    "png 16": (SHIFTED_PIXELS, lambda path: build.write_image(path, SHIFTED_PIXELS, format="PNG")),
    "tiff 16": (
        SHIFTED_PIXELS,
        lambda path: build.write_image(path, SHIFTED_PIXELS, format="TIFF", compression="tiff_lzw"),
    ),
    "tiff inverse": (
        SHIFTED_PIXELS,
        lambda path: build.write_image(path, ~SHIFTED_PIXELS, format="TIFF", tiffinfo={262: 0}),
    ),
    "dicom": (UINT8_PIXELS, lambda path: build.write_dicom_xray(path, values=UINT8_PIXELS)),
    "monochrome1": (
        SHIFTED_PIXELS,
        lambda path: build.write_dicom_xray(
            path,
            values=4095 - SHIFTED_PIXELS,
            PhotometricInterpretation="MONOCHROME1",
            BitsStored=12,
            HighBit=11,
        ),
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_read_scan_decodes_image_encoding(encoding, tmp_path):
    expected, write_file = ENCODINGS[encoding]
    write_file(tmp_path / "image")
    actual = read_scan(next(tmp_path.iterdir()))
    np.testing.assert_array_equal(actual.pixels, expected)
    assert actual.pixels.dtype == expected.dtype
    assert actual.mirrored is None
    assert compute_content_hash(actual) == compute_content_hash(
        read_scan(build.write_image(tmp_path / "plain.png", expected))
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_rgb_applies_exif_orientation(orientation, tmp_path):
    make_tiff_writer(np.dstack([UINT12_PIXELS] * 3), "rgb", extratags=[(274, "H", 1, orientation)])(
        tmp_path / "rgb"
    )
    reference_path = build.write_image(tmp_path / "plain.tif", UINT12_PIXELS, tiffinfo={274: orientation})
    np.testing.assert_array_equal(read_scan(tmp_path / "rgb.tif").pixels, read_scan(reference_path).pixels)


def test_invalid_16_bit_rgb_is_rejected(tmp_path):
    make_tiff_writer(np.stack([np.dstack([UINT12_PIXELS] * 3)] * 3), "rgb")(tmp_path / "stack")
    make_png_writer(UINT12_PIXELS, UINT12_PIXELS // 2, UINT12_PIXELS // 3)(tmp_path / "color")
    for encoding, name in (("png rgb 16", "truncated.png"), ("tiff planes 16", "truncated.tif")):
        ENCODINGS[encoding][1](tmp_path / name)
        build.truncate_file(tmp_path / name, 100)
    for name in ("stack.tif", "color", "truncated.png", "truncated.tif"):
        with pytest.raises(UnusableScanError, match=name.partition(".")[0]):
            read_scan(tmp_path / name)


@pytest.mark.parametrize(
    ("syntax", "values"), [(uid.JPEGBaseline8Bit, UINT8_PIXELS), (uid.JPEGExtended12Bit, SHIFTED_PIXELS)]
)
def test_read_scan_decodes_lossy_jpeg_in_dicom(syntax, values, tmp_path):
    build.compress_dicom(build.write_dicom_xray(tmp_path / "a", values=values), syntax)
    assert np.abs(read_scan(tmp_path / "a").pixels.astype(int) - values).max() <= 3


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        ("LF", UINT8_PIXELS),
        ("RH", UINT8_PIXELS[::-1, ::-1]),
        ("FR", UINT8_PIXELS.T[::-1]),
        ("HL", UINT8_PIXELS.T[:, ::-1]),
        ("RF", UINT8_PIXELS[:, ::-1]),
        ("LH", UINT8_PIXELS[::-1]),
        ("FL", UINT8_PIXELS.T),
        ("HR", UINT8_PIXELS.T[::-1, ::-1]),
    ],
)
def test_patient_orientation_sets_rotation_and_mirroring(orientation, stored, tmp_path):
    spacing = [0.1, 0.2] if stored.shape == UINT8_PIXELS.shape else [0.2, 0.1]
    build.write_dicom_xray(
        tmp_path / "a", values=stored, PatientOrientation=list(orientation), PixelSpacing=spacing
    )
    save_scan(read_scan(tmp_path / "a"), tmp_path / "packed")
    actual = load_scan(tmp_path / "packed")

    assert actual.mirrored is not None
    np.testing.assert_array_equal(actual.pixels[:, ::-1] if actual.mirrored else actual.pixels, UINT8_PIXELS)
    np.testing.assert_array_equal(actual.to_file_orientation(actual.pixels), stored)
    assert actual.spacing == (0.1, 0.2)
    x0, y0, x1, y1 = actual.rotate_box_to_file_orientation((2, 3, 9, 7))
    np.testing.assert_array_equal(stored[y0:y1, x0:x1], actual.to_file_orientation(actual.pixels[3:7, 2:9]))
    written_dataset = attach_pixel_data(build_xray_dataset(actual, {}, "seed"), stored)
    assert (written_dataset.PatientOrientation, written_dataset.PixelSpacing) == (list(orientation), spacing)


def test_orientation_override_takes_precedence_over_header(tmp_path):
    assert read_scan(build.write_dicom_xray(tmp_path / "a", PatientOrientation=["L", "F"]), "RF").mirrored
    with pytest.raises(UnusableScanError, match="a volume's orientation"):
        read_scan(tmp_path / "a", "LPS")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.dcm"])
def test_truncated_and_non_image_files_are_rejected(name, tmp_path):
    path = (build.write_dicom_xray if name == "a.dcm" else build.write_image)(tmp_path / name)
    with pytest.raises(UnusableScanError, match="truncated"):
        read_scan(build.truncate_file(path, 100))
    for content in ("", "These are the notes of a visit.\n" * 9):
        path.write_text(content)
        with pytest.raises(UnusableScanError, match=r"not (a )?valid"):
            read_scan(path)


def test_photograph_is_rejected_and_color_annotation_is_accepted(tmp_path):
    annotated_pixels = np.dstack([UINT8_PIXELS] * 3)
    annotated_pixels[:3] = (255, 0, 0)
    assert (
        read_scan(build.write_image(tmp_path / "marked.png", annotated_pixels)).pixels.shape
        == UINT8_PIXELS.shape
    )
    with pytest.raises(UnusableScanError, match="color image"):
        read_scan(
            build.write_image(
                tmp_path / "photo.jpg", np.dstack([UINT8_PIXELS, UINT8_PIXELS // 2, UINT8_PIXELS // 3])
            )
        )


def test_read_scan_reads_real_periapicals(shared_data):
    for name, shape in (("periapical-0.dcm", (1095, 800)), ("periapical-0.rvg", (1168, 1562))):
        actual = read_scan(shared_data / "intraoral" / name)
        assert (actual.pixels.shape, actual.intraoral, actual.mirrored) == (shape, True, None)


def test_normalize_intensity_ignores_burnt_in_text():
    labelled_pixels = np.pad(SHIFTED_PIXELS, ((4, 0), (0, 0)), constant_values=65535)
    normalized_pixels = Radiograph(labelled_pixels).normalize_intensity()
    np.testing.assert_allclose(normalized_pixels[4:], Radiograph(SHIFTED_PIXELS).normalize_intensity())
    assert (normalized_pixels[:4] == 1).all()
