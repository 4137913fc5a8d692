"""Decode DICOM pixel data. This module is also a pydicom decoder plugin that calls imagecodecs."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import get_decoder, pixel_array
from pydicom.pixels.decoders.base import DecodeRunner

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.dicom.header import DicomHeader, open_dicom
from dentpipe.imaging.formats import wrap_parse_errors

_PLUGIN = "dentpipe"
_INVALID_PIXEL_DATA = "The pixel data is truncated or corrupt."
_JPEG_FAMILY = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_SYNTAXES = [syntax for syntax in _JPEG_FAMILY if "Part 2" not in syntax.name] + [uid.RLELossless]
DECODER_DEPENDENCIES = dict.fromkeys(_SYNTAXES, ("imagecodecs",))


def detect_bit_shift(header: DicomHeader, index: int = 0) -> int:
    """Return `header.bit_shift`, or 0 if frame `index` stores its values in the low bits despite High Bit."""
    if not header.bit_shift:
        return 0
    values = _read_stored_values(header, index, header.bit_shift)
    value_limit = 2 ** header.pixel_options["bits_stored"]
    is_in_range = -value_limit // 2 <= int(values.min()) and int(values.max()) < value_limit
    return 0 if is_in_range and (values % 2**header.bit_shift).any() else header.bit_shift


def read_frame(header: DicomHeader, index: int = 0, bit_shift: int = 0, invert: bool = False) -> np.ndarray:
    """Return the stored values of frame `index`, shifted right by `bit_shift`: (rows, columns[, 3])."""
    values = _read_stored_values(header, index, bit_shift)
    values = values >> bit_shift if bit_shift else values
    if invert and values.ndim == 2:
        with wrap_parse_errors(_INVALID_PIXEL_DATA):
            max_value = 2 ** header.pixel_options["bits_stored"] - 1
            return ~values if values.dtype.kind == "i" else max_value - values
    return values


def _read_stored_values(header: DicomHeader, index: int, bit_shift: int) -> np.ndarray:
    """Decode one frame. pydicom ignores High Bit, so `bit_shift` is added to Bits Stored."""
    syntax = header.transfer_syntax
    if syntax not in (*_SYNTAXES, *uid.UncompressedTransferSyntaxes):
        name = syntax.name if syntax.name != syntax else "private or unregistered"
        raise UnusableScanError(
            f"Unsupported transfer syntax ({name}).",
            "Export it uncompressed, or as JPEG, JPEG-LS, JPEG 2000 or RLE.",
        )
    with wrap_parse_errors(_INVALID_PIXEL_DATA), header.path.open("rb") as file:
        bit_options: dict[str, Any] = {"bits_stored": header.pixel_options["bits_stored"] + bit_shift}
        if syntax.is_deflated:
            dataset = _read_deflated_dataset(header.path, header.path.stat().st_ctime_ns)
            return pixel_array(dataset, index=index, **bit_options)
        # `pixel_array(path)` would parse the header again for each frame: see benchmarks/readers.py.
        file.seek(header.pixel_data_offset + 4)  # Skip the tag, then the VR (if explicit) and the length.
        vr = file.read(4)
        file.read(4 if vr in (b"OB\0\0", b"OW\0\0", b"UN\0\0") else 0)
        element_options = {"pixel_keyword": "PixelData", "pixel_vr": "OB" if vr[:2] == b"OB" else "OW"}
        options: dict[str, Any] = header.pixel_options | bit_options | element_options
        plugin = _PLUGIN if syntax in _SYNTAXES else ""
        return get_decoder(syntax).as_array(file, index=index, decoding_plugin=plugin, **options)[0]


@lru_cache(maxsize=1)
def _read_deflated_dataset(path: Path, ctime_ns: int) -> Dataset:
    return open_dicom(path, include_pixels=True)


def is_available(syntax: str) -> bool:
    return syntax in _SYNTAXES


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes | memoryview:
    syntax = runner.transfer_syntax
    if syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        return bytes(imagecodecs.dicomrle_decode(data, runner.pixel_dtype))
    if b"\xff\xd9" not in data.rstrip(b"\0")[-16:]:  # No EOI marker: libjpeg would pad the frame silently.
        raise EOFError
    if syntax in uid.JPEG2000TransferSyntaxes:
        pixels = imagecodecs.jpeg2k_decode(data)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(data)
    else:
        colorspace = "RGB" if runner.photometric_interpretation == "RGB" else None
        pixels = imagecodecs.jpeg8_decode(data, colorspace=colorspace, outcolorspace=colorspace)
    if pixels.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if syntax not in uid.JPEGLSTransferSyntaxes:
            runner.set_option("photometric_interpretation", "RGB")
    return pixels.astype(f"{pixels.dtype.kind}{runner.pixel_dtype.itemsize}", copy=False).data.cast("B")


for _syntax in _SYNTAXES:
    get_decoder(_syntax).add_plugin(_PLUGIN, (__name__, decode_frame.__name__))
