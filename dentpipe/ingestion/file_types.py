"""Classify a file by its header. DICOM identifiers are fingerprinted, so that the result can be cached."""

import json
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import Format, detect_format, wrap_parse_errors
from dentpipe.ingestion.files import SkipReason, SourceFile
from dentpipe.storage.files import compute_fingerprint

if TYPE_CHECKING:
    from dentpipe.imaging.dicom.header import DicomHeader

_SKIPPED_EXTENSIONS = {
    SkipReason.UNSUPPORTED_ARCHIVE: (".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".iso"),
    SkipReason.SPREADSHEET: (".csv", ".tsv", ".xls", ".xlsx", ".ods"),
    SkipReason.UNSUPPORTED_IMAGE: (".webp", ".gif", ".heic", ".jp2", ".dex", ".stv"),
}


class FileRole(StrEnum):
    IMAGE = "image"  # A complete scan or mask in one file.
    SLICE = "slice"
    SEG = "seg"
    COCO = "coco"
    SKIPPED = "skipped"


class FileMetadata(NamedTuple):
    """Cached as a JSON array, so the field order must not change."""

    role: str
    detail: str = ""
    """The format, or the reason to skip the file."""
    series_key: str = ""
    """Equal for the slices of one series of one patient."""
    grid_key: str = ""
    position_key: str = ""
    uid: str = ""
    """The fingerprint of the UID by which a SEG refers to this scan."""
    references: tuple[str, ...] = ()
    """The UID fingerprints in a SEG, or the image names in a COCO file."""


def read_file_metadata(file: SourceFile) -> FileMetadata:
    try:
        path = file.get_local_path()
        with wrap_parse_errors("The file cannot be opened."):
            file_format = detect_format(path)
        if file_format is Format.DICOM:
            return _read_dicom_metadata(file)
    except UnusableScanError:
        return FileMetadata(FileRole.IMAGE)  # Reading the scan raises the error again, and quarantines it.
    if file_format:
        return FileMetadata(FileRole.IMAGE, file_format)
    if (name := file.name.lower()).endswith(".json"):
        try:
            if "annotations" in (coco := json.loads(path.read_bytes())):
                image_names = tuple(str(image["file_name"]) for image in coco["images"])
                return FileMetadata(FileRole.COCO, references=image_names)
        except (ValueError, KeyError, TypeError):  # fmt: skip
            return FileMetadata(FileRole.SKIPPED, SkipReason.INVALID_COCO)
    reasons = (reason for reason, extensions in _SKIPPED_EXTENSIONS.items() if name.endswith(extensions))
    return FileMetadata(FileRole.SKIPPED, next(reasons, SkipReason.UNKNOWN_FORMAT))


def get_header(file: SourceFile) -> DicomHeader:
    return _read_cached_header(file, file.get_local_path())


@lru_cache(maxsize=2048)
def _read_cached_header(file: SourceFile, path: Path) -> DicomHeader:
    from dentpipe.imaging.dicom.header import read_header

    return read_header(path)


def _read_dicom_metadata(file: SourceFile) -> FileMetadata:
    from dentpipe.imaging.dicom.header import INVALID_DICOM, ContentType, get_tag_text, open_dicom

    header = get_header(file)
    if header.content is ContentType.SEGMENTATION:
        with wrap_parse_errors(INVALID_DICOM):
            series = open_dicom(header.path).get("ReferencedSeriesSequence") or []
            images = [items[0] for item in series if (items := item.get("ReferencedInstanceSequence"))]
        uids = [get_tag_text(item, "SeriesInstanceUID") for item in series]
        uids += [get_tag_text(image, "ReferencedSOPInstanceUID") for image in images]
        return FileMetadata(FileRole.SEG, references=tuple(map(compute_fingerprint, uids)))
    if header.content not in (ContentType.SLICES, ContentType.XRAY):
        return FileMetadata(FileRole.SKIPPED, header.content)
    if header.content is ContentType.XRAY or len(header.frames) > 1:
        uid = header.instance_uid and compute_fingerprint(header.instance_uid)
        return FileMetadata(FileRole.IMAGE, Format.DICOM, uid=uid)
    frame = header.frames[0]
    geometry = [round(value, 2) + 0.0 for value in frame.cosines + frame.spacing]
    position = [round(value, 2) for value in frame.position] or header.instance_number
    return FileMetadata(
        FileRole.SLICE,
        Format.DICOM,
        series_key=compute_fingerprint(header.series_uid, header.patient_id),
        grid_key=compute_fingerprint(header.shape, geometry),
        position_key=compute_fingerprint(position),
        uid=header.series_uid and compute_fingerprint(header.series_uid),
    )
