"""Detect file formats by signature, or else by extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

from dentpipe.errors import UnusableScanError, is_disk_full

MAX_VOXELS = 1_500_000_000
MAX_PIXELS = 80_000_000
RECOPY_REMEDIATION = "Copy or export it again."


class Format(StrEnum):
    DICOM = "dicom"
    NIFTI = "nifti"
    NRRD = "nrrd"
    MHA = "mha"
    PNG = "png"
    JPEG = "jpeg"
    TIFF = "tiff"
    BMP = "bmp"


VOLUME_FORMATS = (Format.NIFTI, Format.NRRD, Format.MHA)
RASTER_FORMATS = (Format.PNG, Format.JPEG, Format.TIFF, Format.BMP)

_EXTENSIONS = {
    Format.DICOM: (".dcm", ".dicom", ".ima", ".rvg"),
    Format.NIFTI: (".nii.gz", ".nii"),
    Format.NRRD: (".seg.nrrd", ".nrrd", ".nhdr"),
    Format.MHA: (".mha", ".mhd"),
    Format.PNG: (".png",),
    Format.JPEG: (".jpg", ".jpeg"),
    Format.TIFF: (".tif", ".tiff"),
    Format.BMP: (".bmp",),
}
_FORMAT_BY_EXTENSION = {extension: key for key, values in _EXTENSIONS.items() for extension in values}
_SIGNATURES = {
    Format.PNG: (b"\x89PNG",),
    Format.JPEG: (b"\xff\xd8\xff",),
    Format.TIFF: (b"II*\0", b"MM\0*"),
    Format.NRRD: (b"NRRD000",),
}


def detect_format(path: Path) -> Format | None:
    """Return the format by signature, else by extension; None if neither is known."""
    with path.open("rb") as file:
        prefix = file.read(132)
    # Without a preamble, DICOM starts with a low-numbered element of group 2 or 8.
    is_bare_dicom = prefix[:2] in (b"\x02\0", b"\x08\0") and prefix[3:4] == b"\0"
    if prefix[128:] == b"DICM" or prefix[:4] == b"DICM" or is_bare_dicom:
        return Format.DICOM
    for file_format, signatures in _SIGNATURES.items():
        if prefix.startswith(signatures):
            return file_format
    return get_format_from_name(path.name)


def get_format_from_name(name: str) -> Format | None:
    return _FORMAT_BY_EXTENSION.get(_get_extension(name))


def strip_extension(name: str) -> str:
    """Remove only the extension of a known format: `a.1.nii.gz` becomes `a.1`."""
    return name[: len(name) - len(_get_extension(name))] or name


def _get_extension(name: str) -> str:
    name_parts = name.lower().rsplit(".", 2)
    candidates = (f".{'.'.join(name_parts[1:])}", f".{name_parts[-1]}") if name_parts[1:] else ()
    return next((extension for extension in candidates if extension in _FORMAT_BY_EXTENSION), "")


def check_size(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UnusableScanError(
            f"The scan has {count:,} {unit}; the limit is {limit:,}.", "Crop it to the jaws or downsample it."
        )


@contextmanager
def wrap_parse_errors(reason: str, remediation: str = RECOPY_REMEDIATION) -> Iterator[None]:
    """Replace a parser's exception, whose message can quote a path or tag, with an UnusableScanError."""
    try:
        yield
    except (UnusableScanError, MemoryError):  # fmt: skip
        raise
    except PermissionError:
        raise UnusableScanError("Permission to read the file is denied.", "Grant read permission.") from None
    except Exception as error:
        if is_disk_full(error):  # Raised while extracting a zip member: the file itself is valid.
            raise
        raise UnusableScanError(reason, remediation) from None
