"""Build DICOM Segmentation objects."""

import colorsys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dentpipe import __version__
from dentpipe.imaging.dicom.write import derive_uid
from dentpipe.ingestion.schemes import get_tooth_name, map_class_names
from dentpipe.tasks.spec import MaskClass

_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_ABNORMALITY = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_TOOTH = Code("38199008", "SCT", "Tooth")


class Segment(NamedTuple):
    label: str
    category: Code
    code: Code
    color: tuple[float, float, float]


def build_segments(mask: np.ndarray, classes: Mapping[int, MaskClass] | None) -> dict[int, Segment]:
    """Return a segment by mask value for each of `classes`, or if that is None, for each tooth in `mask`."""
    if classes is None:
        labels = {label for plane in mask for label in np.unique(plane[plane > 0]).tolist()}
        return {label: build_tooth_segment(label) for label in sorted(labels)}
    return {
        value: Segment(title, _ABNORMALITY, Code(code, "SCT", meaning), color)
        for value, (title, code, meaning, color) in classes.items()
    }


def build_tooth_segment(label: int) -> Segment:
    color = colorsys.hsv_to_rgb(label * 0.382 % 1, 0.55, 0.95)
    if label in _load_tooth_codes():
        return Segment(f"FDI {label} {get_tooth_name(label)}", _ANATOMY, _load_tooth_codes()[label], color)
    return Segment(f"Unnumbered tooth {label}", _ANATOMY, _TOOTH, color)


def build_segmentation(
    mask: np.ndarray, segments: Mapping[int, Segment], images: Sequence[Dataset], title: str, result_key: str
) -> Dataset:
    """Return a binary SEG of `mask`, which has one plane per image. Its UIDs derive from `result_key`."""
    plane_indices = [index for index, plane in enumerate(mask) if plane.any()] or [0]
    segment_numbers = np.zeros(256, np.uint8)
    segment_numbers[list(segments)] = range(1, len(segments) + 1)
    algorithm_family = codes.cid7162.ArtificialIntelligence
    algorithm = hd.AlgorithmIdentificationSequence("dentpipe", algorithm_family, __version__)
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            segment.label,
            segment.category,
            segment.code,
            hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm,
            display_color=hd.color.CIELabColor.from_rgb(*(round(255 * value) for value in segment.color)),
        )
        for number, segment in enumerate(segments.values(), 1)
    ]
    for image in images:
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    seed = (images[0].SOPInstanceUID, images[0].SeriesInstanceUID, images[0].PatientID, title, result_key)
    seg = hd.seg.Segmentation(
        source_images=[images[index] for index in plane_indices],
        pixel_array=np.stack([segment_numbers[mask[index]] for index in plane_indices]),
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=descriptions,
        series_instance_uid=derive_uid(*seed, "series"),
        series_number=900,
        sop_instance_uid=derive_uid(*seed, "instance"),
        instance_number=1,
        manufacturer="dentpipe",
        manufacturer_model_name="dentpipe",
        software_versions=__version__,
        device_serial_number="0",
        content_label=title.upper().replace("-", "_")[:16],  # The limits of the CS value representation.
        content_description="Model output for research; not for diagnosis",
        series_description=f"dentpipe {title}",
        omit_empty_frames=bool(mask[plane_indices[0]].any()),
    )
    seg.SpecificCharacterSet = "ISO_IR 192"
    if "PatientOrientation" in images[0]:  # An X-ray has no frame of reference to define its orientation.
        seg.PatientOrientation = images[0].PatientOrientation
    return seg


def rewrite_references(seg: Dataset, sop_class: str, targets: Mapping[str, tuple[str, int | None]]) -> None:
    """Replace each referenced instance UID with its target's instance UID and optional frame number."""

    def rewrite_item(item: Dataset, *, with_frame: bool) -> None:
        if item.ReferencedSOPInstanceUID in targets:  # Frames share items, so it may be rewritten already.
            item.ReferencedSOPInstanceUID, frame_number = targets[item.ReferencedSOPInstanceUID]
            item.ReferencedSOPClassUID = sop_class
            if frame_number and with_frame:
                item.ReferencedFrameNumber = frame_number

    def rewrite_and_deduplicate(items: Sequence[Dataset]) -> list[Dataset]:
        for item in items:
            rewrite_item(item, with_frame=False)
        return list({item.ReferencedSOPInstanceUID: item for item in items}.values())

    for frame_groups in seg.PerFrameFunctionalGroupsSequence:
        for derivation in frame_groups.DerivationImageSequence:
            for item in derivation.SourceImageSequence:
                rewrite_item(item, with_frame=True)
    seg.SourceImageSequence = rewrite_and_deduplicate(seg.SourceImageSequence)
    for series in seg.ReferencedSeriesSequence:
        series.ReferencedInstanceSequence = rewrite_and_deduplicate(series.ReferencedInstanceSequence)


@cache
def _load_tooth_codes() -> dict[int, Code]:
    """Return the codes of DICOM context groups 4018 (permanent) and 4019 (deciduous), by FDI number."""
    concepts = [*codes.cid4018.concepts.values(), *codes.cid4019.concepts.values()]
    numbers = map_class_names({index: code.meaning for index, code in enumerate(concepts)}, None)
    return {numbers[index]: code for index, code in enumerate(concepts)}
