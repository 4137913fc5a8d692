"""Read a scan in any supported format."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import RASTER_FORMATS, VOLUME_FORMATS, Format, detect_format, wrap_parse_errors
from dentpipe.imaging.padding import replace_volume_padding
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.raster import build_radiograph, read_raster
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.volume_files import read_volume_file

if TYPE_CHECKING:
    from dentpipe.imaging.dicom.header import DicomHeader

MAX_VOXEL_SIZE_MM = 1.0
_SPACING_TOLERANCE_MM = 0.005


def read_scan(path: Path | str, orientation: str | None = None) -> Volume | Radiograph:
    """Read a file, or a directory that contains one DICOM series. `orientation` overrides the header's."""
    path = Path(path)
    with wrap_parse_errors("The file cannot be opened.", "Check that it exists."):
        file_format = Format.DICOM if path.is_dir() else detect_format(path)
    if file_format is Format.DICOM:
        return read_dicom(_read_scan_headers(path), orientation)
    if file_format in RASTER_FORMATS:
        return build_radiograph(read_raster(path), override=orientation)
    return replace_volume_padding(_validate_voxel_size(read_volume(path, orientation)))


def read_volume(path: Path | str, orientation: str | None = None) -> Volume:
    """Read a NIfTI, NRRD or MHA file of any voxel size, such as a label volume."""
    file_format = detect_format(Path(path))
    if file_format is None or file_format not in VOLUME_FORMATS:
        raise UnusableScanError(
            "The file is not a scan in a known format.",
            "Use DICOM, NIfTI, NRRD, MHA, PNG, JPEG, TIFF or BMP.",
        )
    return read_volume_file(Path(path), file_format, orientation)


def read_dicom(headers: Sequence[DicomHeader], orientation: str | None = None) -> Volume | Radiograph:
    """Read one X-ray, or the files of one series."""
    from dentpipe.imaging.dicom.header import ContentType
    from dentpipe.imaging.dicom.series import read_series
    from dentpipe.imaging.dicom.xray import read_xray

    if headers[0].content is ContentType.XRAY:
        return read_xray(headers[0], orientation)
    return _validate_voxel_size(read_series(headers, orientation))


def _read_scan_headers(path: Path) -> list[DicomHeader]:
    from dentpipe.imaging.dicom.header import ContentType, read_header

    files = [file for file in sorted(path.iterdir()) if file.is_file()] if path.is_dir() else [path]
    headers = [read_header(file) for file in files if detect_format(file) is Format.DICOM]
    headers = [header for header in headers if header.content in (ContentType.SLICES, ContentType.XRAY)]
    scan_keys: set[object] = {header.path for header in headers if header.content is ContentType.XRAY}
    scan_keys |= {(item.series_uid, item.patient_id) for item in headers if item.path not in scan_keys}
    if len(scan_keys) != 1:
        raise UnusableScanError(f"Expected 1 DICOM scan; got {len(scan_keys)}.", "Pass one series or X-ray.")
    return headers


def _validate_voxel_size(volume: Volume) -> Volume:
    # The perpendicular distance between planes: with gantry tilt, the slice step is longer.
    voxel_size = 1 / np.linalg.norm(np.linalg.inv(volume.affine[:3, :3]), axis=1).min()
    if voxel_size > MAX_VOXEL_SIZE_MM + _SPACING_TOLERANCE_MM:
        raise UnusableScanError(
            f"The voxel size is {voxel_size:.2f} mm, over the limit of {MAX_VOXEL_SIZE_MM} mm.",
            "Export a reconstruction with thinner slices or smaller voxels.",
        )
    return volume
