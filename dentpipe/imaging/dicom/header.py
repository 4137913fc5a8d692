"""Parse a DICOM header and classify the file's content."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.pixels import as_pixel_options
from pydicom.tag import BaseTag, Tag

from dentpipe.imaging.formats import wrap_parse_errors

INVALID_DICOM = "The file is truncated or is not valid DICOM."
_XRAY_MODALITIES = {"PX", "DX", "CR", "IO", "RG", "DR", "XA", "RF"}
IMAGE_MODALITIES = {"CT", "OT", "SC", "", *_XRAY_MODALITIES}
_CT_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.XRay3DCraniofacialImageStorage,
}
_get_tag = lru_cache(Tag)


class ContentType(StrEnum):
    SLICES = "slices"
    XRAY = "X-ray"
    SEGMENTATION = "segmentation"
    SCOUT = "scout"
    SCREENSHOT = "screenshot"
    REPORT = "dose report or other document"
    INDEX = "DICOMDIR index"
    OTHER_MODALITY = "neither CT nor X-ray"


class FrameGeometry(NamedTuple):
    """The geometry and rescale parameters of one frame. A list is empty if its tag is absent."""

    position: list[float]
    cosines: list[float]
    spacing: list[float]
    slice_step: float | None
    slope: float
    intercept: float


@dataclass(frozen=True)
class DicomHeader:
    """Contains identifiers: persist it only in the identity store."""

    path: Path
    content: ContentType
    sop_class: str
    instance_uid: str
    series_uid: str
    patient_id: str
    instance_number: float
    shape: Sequence[int]
    frames: Sequence[FrameGeometry]
    transfer_syntax: uid.UID
    pixel_options: dict[str, Any]
    """Keyword arguments for pydicom's decoders."""
    pixel_data_offset: int
    """The byte offset of the Pixel Data element in the file."""
    bit_shift: int
    """The unused low bits according to High Bit: 4 for BitsStored=12, HighBit=15."""
    is_inverted: bool
    """True for MONOCHROME1, for Presentation LUT Shape INVERSE, and for both together."""


def open_dicom(path: Path, *, include_pixels: bool = False) -> Dataset:
    with wrap_parse_errors(INVALID_DICOM), path.open("rb") as file:
        return _parse_dataset(file, include_pixels)


def _parse_dataset(file: BinaryIO, include_pixels: bool) -> Dataset:
    """Parse `file`; the preamble and the file meta information are optional."""
    file.seek(4 if file.read(4) == b"DICM" else 0)
    dataset = pydicom.dcmread(file, force=True, stop_before_pixels=not include_pixels)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit_vr = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit_vr else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def read_header(path: Path) -> DicomHeader:
    with wrap_parse_errors(INVALID_DICOM), path.open("rb") as file:
        dataset = _parse_dataset(file, include_pixels=False)
        sop_class = get_tag_text(dataset, "SOPClassUID")
        sop_class = sop_class or get_tag_text(dataset.file_meta, "MediaStorageSOPClassUID")
        frames = _read_frame_geometries(dataset)
        return DicomHeader(
            path=path,
            content=_classify_content(dataset, uid.UID(sop_class), frames),
            sop_class=sop_class,
            instance_uid=get_tag_text(dataset, "SOPInstanceUID"),
            series_uid=get_tag_text(dataset, "SeriesInstanceUID"),
            patient_id=get_tag_text(dataset, "PatientID"),
            instance_number=[*get_tag_numbers(dataset, "InstanceNumber"), 0][0],
            shape=[int(dataset.get(keyword) or 0) for keyword in ("Rows", "Columns")],
            frames=frames,
            transfer_syntax=uid.UID(dataset.file_meta.TransferSyntaxUID),
            pixel_options=as_pixel_options(dataset),
            pixel_data_offset=file.tell(),
            bit_shift=_get_bit_shift(dataset),
            is_inverted=get_tag_text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
            or get_tag_text(dataset, "PresentationLUTShape") == "INVERSE",
        )


@wrap_parse_errors(INVALID_DICOM)  # pydicom parses an element when it is first accessed.
def get_tag_text(dataset: Dataset, keyword: str) -> str:
    """Return the values of the element `keyword` joined by backslashes, or "" if it is absent."""
    tag: BaseTag = _get_tag(keyword)
    element = dataset.get_item(tag)
    if element is None or element.value is None:
        return ""
    # pydicom's value conversion is slower, and raises on the decimal commas that some scanners write.
    if isinstance(element, RawDataElement) and dictionary_VR(tag) in ("DS", "IS", "UI", "CS"):
        return element.value.decode("ascii", "replace").strip("\0 ")
    element = dataset[tag]
    return "\\".join(map(str, element.value if element.VM > 1 else [element.value] * element.VM)).strip()


def get_tag_numbers(dataset: Dataset, keyword: str) -> list[float]:
    values = get_tag_text(dataset, keyword).split("\\")
    return [float(value.replace(",", ".")) for value in values if value.strip()]


def _get_bit_shift(dataset: Dataset) -> int:
    bits_stored, high_bit, bits_allocated = (
        dataset.get(name) or 0 for name in ("BitsStored", "HighBit", "BitsAllocated")
    )
    return high_bit + 1 - bits_stored if 0 < bits_stored <= high_bit < bits_allocated else 0


def _read_frame_geometries(dataset: Dataset) -> list[FrameGeometry]:
    shared_groups = list(dataset.get("SharedFunctionalGroupsSequence") or [])
    if per_frame := dataset.get("PerFrameFunctionalGroupsSequence"):
        return [_read_frame_geometry(dataset, [groups, *shared_groups]) for groups in per_frame]
    frame_count = int([*get_tag_numbers(dataset, "NumberOfFrames"), 1][0])
    return [_read_frame_geometry(dataset, shared_groups)] * min(max(frame_count, 1), 100_000)


def _read_frame_geometry(dataset: Dataset, groups: list[Dataset]) -> FrameGeometry:
    def find_values(sequence: str, *keywords: str) -> list[float]:
        items = [*(item for group in groups for item in group.get(sequence) or []), dataset]
        candidates = (get_tag_numbers(item, keyword) for keyword in keywords for item in items)
        return next((values for values in candidates if values and (any(values) or len(values) == 3)), [])

    slice_step = find_values("PixelMeasuresSequence", "SpacingBetweenSlices", "SliceThickness")
    return FrameGeometry(
        position=find_values("PlanePositionSequence", "ImagePositionPatient"),
        cosines=find_values("PlaneOrientationSequence", "ImageOrientationPatient"),
        spacing=find_values("PixelMeasuresSequence", "PixelSpacing", "ImagerPixelSpacing"),
        slice_step=abs(slice_step[0]) if slice_step else None,
        slope=[*find_values("PixelValueTransformationSequence", "RescaleSlope"), 1][0],
        intercept=[*find_values("PixelValueTransformationSequence", "RescaleIntercept"), 0][0],
    )


def _classify_content(dataset: Dataset, sop_class: uid.UID, frames: list[FrameGeometry]) -> ContentType:
    modality, image_type = (get_tag_text(dataset, name).upper() for name in ("Modality", "ImageType"))
    if sop_class == uid.MediaStorageDirectoryStorage:
        return ContentType.INDEX
    if sop_class == uid.SegmentationStorage or modality == "SEG":
        return ContentType.SEGMENTATION
    if "Rows" not in dataset:
        if sop_class in _CT_CLASSES and "SeriesInstanceUID" in dataset:
            return ContentType.SLICES  # A truncated slice: reading its series fails later.
        if "Image Storage" in sop_class.name or not modality or modality in _XRAY_MODALITIES:
            raise EOFError
        return ContentType.REPORT
    if "LOCALIZER" in image_type or "SCOUT" in image_type:
        return ContentType.SCOUT
    if modality in _XRAY_MODALITIES and "SCREEN" not in image_type and len(frames) == 1:
        return ContentType.XRAY
    is_capture = "Secondary Capture" in sop_class.name and not frames[0].position and len(frames) == 1
    if is_capture or "SCREEN" in image_type or "DOSE" in image_type:
        description = f"{image_type} {get_tag_text(dataset, 'SeriesDescription')}".upper()
        if "DOSE" in description:
            return ContentType.REPORT
        is_rgb_wsd = get_tag_text(dataset, "ConversionType") == "WSD" and dataset.get("SamplesPerPixel") == 3
        if modality == "CT" or is_rgb_wsd or re.search("SCREEN|SNAPSHOT", description):
            return ContentType.SCREENSHOT
    if modality == "CT" or sop_class in _CT_CLASSES:
        return ContentType.SLICES
    if modality in IMAGE_MODALITIES:
        return ContentType.SLICES if len(frames) > 1 or frames[0].position else ContentType.XRAY
    return ContentType.OTHER_MODALITY
