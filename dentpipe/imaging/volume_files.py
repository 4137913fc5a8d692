"""Read NIfTI, NRRD and MHA files."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import MAX_VOXELS, Format, check_size, wrap_parse_errors
from dentpipe.imaging.orientation import build_affine, resolve_orientation
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.voxels import compact_voxels

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_NO_ORIENTATION = "The volume has no orientation."
_MM_PER_NIFTI_UNIT = {1: 1000.0, 3: 0.001}


class _VolumeFile(NamedTuple):
    """An open file whose header has been parsed."""

    affine: np.ndarray
    orientation_error: str | None
    """Why the orientation of `affine` is unreliable."""
    read_voxels: Callable[[], np.ndarray]


def read_volume_file(path: Path, file_format: Format, orientation: str | None = None) -> Volume:
    with _open_volume(path, file_format) as file:
        affine = resolve_orientation(file.affine, orientation, file.orientation_error)
        return Volume(file.read_voxels(), affine)


def read_affine(path: Path, file_format: Format) -> np.ndarray:
    """Return the header's affine without reading voxels."""
    with _open_volume(path, file_format) as file:
        return resolve_orientation(file.affine, None, file.orientation_error)


def read_header_fields(path: Path) -> dict[str, str]:
    """Return the text header of a NRRD or MHA file, including the geometry keys that ITK does not expose."""
    with path.open("rb") as file:
        text = re.split(rb"\r?\n\r?\n|(?<=LOCAL)\r?\n", file.read(1 << 18))[0].decode(errors="replace")
    return dict(re.findall(r"^([\w ]+?) *(?::=|:|=) *(.*?)\r?$", text, re.MULTILINE))


@contextmanager
def _open_volume(path: Path, file_format: Format) -> Iterator[_VolumeFile]:
    reason = f"The file is truncated or is not valid {file_format.name.replace('NIFTI', 'NIfTI')}."
    with wrap_parse_errors(reason), path.open("rb") as raw_file:
        yield _open_nifti(raw_file) if file_format is Format.NIFTI else _open_itk(path, file_format)


def _open_nifti(raw: BufferedReader) -> _VolumeFile:
    from isal import igzip
    from nibabel import Nifti1Header, Nifti2Header
    from nibabel.arrayproxy import ArrayProxy

    file: Any = igzip.IGzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    prefix = file.read(Nifti2Header.sizeof_hdr)
    header_class = Nifti2Header if Nifti2Header.may_contain_header(prefix) else Nifti1Header
    header = header_class(prefix[: header_class.sizeof_hdr], check=False)
    if header["magic"] != header.single_magic:
        raise ValueError("no NIfTI signature")
    shape = header.get_data_shape()
    _check_shape(shape, max(len(header.get_data_dtype()), 1))
    affine = RAS_TO_LPS @ header.get_best_affine()
    orientation_error = None
    if not (header["sform_code"] or header["qform_code"]):
        orientation_error = _NO_ORIENTATION
    elif header["qform_code"] and np.linalg.det(affine) * np.linalg.det(header.get_qform()) < 0:
        orientation_error = "The NIfTI header's qform and sform are mirror images."
    mm_per_unit = _MM_PER_NIFTI_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)

    def read_voxels() -> np.ndarray:
        offset = max(header.get_data_offset(), header.single_vox_offset)
        stored_values = ArrayProxy(
            file, (shape[:3], header.get_data_dtype(), offset), mmap=False
        ).get_unscaled()
        file.read(1)  # Reaching EOF verifies the gzip checksum.
        slope, intercept = header.get_slope_inter()
        return compact_voxels(stored_values.T, slope or 1, intercept or 0)

    return _VolumeFile(build_affine(*affine[:3].T * mm_per_unit), orientation_error, read_voxels)


def _open_itk(path: Path, file_format: Format) -> _VolumeFile:
    import SimpleITK

    fields = read_header_fields(path)
    if fields.get("ElementDataFile", "LOCAL") != "LOCAL" or {"data file", "datafile"} & fields.keys():
        raise UnusableScanError("The voxels are in a detached file.", "Save it as one .nrrd or .mha file.")
    if int(fields.get("CompressedDataSize", 0)) >= path.stat().st_size:
        raise EOFError
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)  # ITK's warnings quote the path.
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if file_format is Format.NRRD else "MetaImageIO")
    reader.SetFileName(str(path).encode().decode())  # Raises on a non-UTF-8 name, on which ITK would abort.
    reader.ReadImageInformation()
    _check_shape(reader.GetSize(), reader.GetNumberOfComponents())
    has_anatomical_space = re.match(r"(?i)(left|right)-|[LR][AP]S", fields.get("space", ""))
    is_oriented = has_anatomical_space or {"TransformMatrix", "Orientation", "Rotation"} & fields.keys()
    axis_steps = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    affine = build_affine(axis_steps[:, 0], axis_steps[:, 1], axis_steps[:, 2], np.array(reader.GetOrigin()))
    error = None if is_oriented else _NO_ORIENTATION
    return _VolumeFile(affine, error, lambda: compact_voxels(SimpleITK.GetArrayFromImage(reader.Execute())))


def _check_shape(shape: tuple[int, ...], channels: int) -> None:
    if len(shape) < 3 or min(shape[:3]) < 2 or math.prod(shape[3:]) > 1 or channels > 1:
        raise UnusableScanError(
            f"Expected a 3D volume with 1 channel; got shape={shape}, channels={channels}.",
            "Save each volume in its own file, and X-rays as DICOM or PNG.",
        )
    check_size(math.prod(shape), MAX_VOXELS, "voxels")
