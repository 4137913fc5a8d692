"""Read PNG, JPEG, TIFF and BMP files, and convert 2D pixel arrays to upright radiographs."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import MAX_PIXELS, check_size, wrap_parse_errors
from dentpipe.imaging.orientation import HEADER_ORIENTATION, is_axis_code
from dentpipe.imaging.radiograph import Radiograph

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_OPPOSITE_DIRECTION = dict(zip("LRAPHF", "RLPAFH", strict=True))
_MIN_COLOR_SPREAD, _MAX_COLOR_FRACTION = 0.1, 0.3
_MAX_TIFF_PAGES = 2  # The second page is usually a thumbnail.

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # Its warnings quote file names and tag values.


def read_raster(path: Path, *, palette_indices: bool = False) -> np.ndarray:
    """Return the pixels with the EXIF orientation applied: (rows, columns) or (rows, columns, 3)."""
    reason = "The image is truncated or is not a valid PNG, JPEG, TIFF or BMP."
    # Given a path, Pillow memory-maps uncompressed TIFFs and then transposes them incorrectly.
    with wrap_parse_errors(reason), path.open("rb") as file:
        read_pixels = _read_tiff if file.peek(2).startswith((b"II", b"MM")) else _read_with_pillow
        return read_pixels(file, palette_indices)


def _read_with_pillow(file: BinaryIO, palette_indices: bool) -> np.ndarray:
    from PIL import ExifTags, ImageOps

    with _open_image(file) as source_image:
        if (
            source_image.format == "PNG"
            and len(source_image.getbands()) > 1
            and ";16" in str(source_image.tile[0].args)
        ):
            import imagecodecs

            orientation = source_image.getexif().get(ExifTags.Base.Orientation, 1)
            file.seek(0)
            return _convert_16_bit_channels(imagecodecs.png_decode(file.read()), orientation)
        image = ImageOps.exif_transpose(source_image)
    if image.mode in ("1", "LA"):
        image = image.convert("L")
    elif len(image.getbands()) > 1 or (image.mode == "P" and not palette_indices):
        image = image.convert("RGB")
    return np.array(image)


def _open_image(file: BinaryIO) -> ImageFile:
    from PIL import Image

    try:
        image = Image.open(file, formats=("PNG", "JPEG", "TIFF", "BMP"))
    except Image.DecompressionBombError:
        raise UnusableScanError(f"The image has over {MAX_PIXELS:,} pixels.", "Downsample it.") from None
    check_size(image.width * image.height, MAX_PIXELS, "pixels")
    return image


def _read_tiff(file: BinaryIO, palette_indices: bool) -> np.ndarray:
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(file) as tiff:
        if len(tiff.pages) > _MAX_TIFF_PAGES:
            raise UnusableScanError(
                f"The TIFF is a stack of {len(tiff.pages)} pages with no geometry.",
                "Export the volume as DICOM or NIfTI.",
            )
        page = tiff.pages.first
        check_size(page.imagewidth * page.imagelength, MAX_PIXELS, "pixels")
        is_inverted = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
        is_gray_or_rgb = is_inverted or page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        if page.bitspersample == 16 and page.samplesperpixel > 1 and is_gray_or_rgb:
            channels = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
            orientation = page.tags.valueof("Orientation", 1)
            return _convert_16_bit_channels(~channels if is_inverted else channels, orientation)
    pixels = _read_with_pillow(file, palette_indices)
    # Pillow inverts only 8-bit MINISWHITE TIFFs.
    return ~pixels if is_inverted and pixels.dtype.itemsize == 2 else pixels


def _convert_16_bit_channels(channels: np.ndarray, exif_orientation: int) -> np.ndarray:
    """Drop alpha and apply `exif_orientation` per channel, since Pillow reduces such images to 8 bits."""
    from PIL import ExifTags, Image, ImageOps

    def transpose_channel(channel: np.ndarray) -> np.ndarray:
        image = Image.fromarray(channel)
        image.getexif()[ExifTags.Base.Orientation] = exif_orientation
        return np.asarray(ImageOps.exif_transpose(image))

    planes = [transpose_channel(channels[..., index]) for index in range(3 if channels.shape[2] > 2 else 1)]
    pixels = np.dstack(planes) if len(planes) > 1 else planes[0].copy()
    return pixels if (pixels % 257).any() else pixels.astype(np.uint8)  # Multiples of 257 were 8-bit values.


def is_xray_orientation(code: str) -> bool:
    """Return whether `code` is a DICOM Patient Orientation (row, then column direction), such as LF."""
    is_letter_pair = len(code) == 2 and set(code) <= set(_OPPOSITE_DIRECTION)
    return is_letter_pair and code[1] not in (code[0], _OPPOSITE_DIRECTION[code[0]])


def build_radiograph(
    pixels: np.ndarray,
    *,
    override: str | None = None,
    header_orientation: str = "",
    spacing: tuple[float, float] | None = None,
    intraoral: bool | None = None,
) -> Radiograph:
    """Convert `pixels` to upright grayscale. `override` takes precedence over `header_orientation`."""
    if override and is_axis_code(override):
        raise UnusableScanError(
            "Expected a 2-letter orientation for an X-ray; the manifest has a volume's orientation.",
            "Use LF, or RF for a mirrored image.",
        )
    orientation_code = override if override and override != HEADER_ORIENTATION else header_orientation
    rotation_count, mirrored = 0, None
    if is_xray_orientation(orientation_code) and set(orientation_code) & set("HF"):
        row_direction, column_direction = orientation_code[0], orientation_code[1]
        while column_direction != "F":
            row_direction, column_direction = column_direction, _OPPOSITE_DIRECTION[row_direction]
            rotation_count += 1
        mirrored = {"L": False, "R": True}.get(row_direction)
    if spacing and rotation_count % 2:
        spacing = (spacing[1], spacing[0])
    upright_pixels = np.ascontiguousarray(np.rot90(_to_unsigned(_to_grayscale(pixels)), rotation_count))
    return Radiograph(upright_pixels, spacing, mirrored, intraoral, rotation_count)


def _to_grayscale(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels
    sample = pixels[::4, ::4]
    if (np.ptp(sample, axis=2) > _MIN_COLOR_SPREAD * sample.max()).mean() > _MAX_COLOR_FRACTION:
        raise UnusableScanError("Expected a grayscale X-ray; got a color image.", "Exclude photographs.")
    red, green, blue = np.moveaxis(pixels, 2, 0)
    return ((red + 2 * green.astype(np.uint32) + blue + 2) // 4).astype(pixels.dtype)


def _to_unsigned(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    values = np.nan_to_num(pixels.astype(np.float64))
    values -= min(values.min(), 0)
    if values.max() > 65535 or (pixels.dtype.kind == "f" and values.max() > 0):
        values *= 65535 / values.max()
    return np.rint(values).astype(np.uint16)
