"""Import DICOM SEG."""

from typing import TYPE_CHECKING

import numpy as np

from dentpipe.imaging.orientation import build_affine
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion.file_types import get_header
from dentpipe.ingestion.labels.builder import LabelBuilder
from dentpipe.ingestion.schemes import map_class_ids, map_class_names, require_class_names
from dentpipe.ingestion.source import LabelFile

if TYPE_CHECKING:
    from pydicom import Dataset

    from dentpipe.imaging.dicom.header import FrameGeometry


def import_seg(label: LabelFile, builder: LabelBuilder) -> None:
    from dentpipe.imaging.dicom.header import open_dicom
    from dentpipe.imaging.dicom.pixels import read_frame

    header = get_header(label.file)
    seg = open_dicom(header.path)
    names = {int(segment.SegmentNumber): _get_segment_name(segment) for segment in seg.SegmentSequence}
    require_class_names(names, builder.scheme)
    targets = map_class_ids(names, names, builder.scheme)
    threshold = int(seg.get("MaximumFractionalValue") or 1) / 2
    reorientation = np.eye(4) if builder.reorientation is None else builder.reorientation
    for index, frame in enumerate(header.frames):
        pixels = read_frame(header, index)
        if seg.SegmentationType == "LABELMAP":
            masks = [(number, pixels == number) for number in np.unique(pixels).tolist() if number in targets]
        else:
            groups = [seg.PerFrameFunctionalGroupsSequence[index], *seg.SharedFunctionalGroupsSequence]
            (segment,) = next(filter(None, (group.get("SegmentIdentificationSequence") for group in groups)))
            masks = [(int(segment.ReferencedSegmentNumber), pixels > threshold)]
        for number, mask in masks:
            if isinstance(builder.scan, Volume):
                values = mask[None] * np.uint8(builder.get_mask_value(targets[number], number))
                builder.add_volume(Volume(values, reorientation @ _build_affine(frame)), allow_cropped=True)
            else:
                builder.add_mask(mask, targets[number], number)
    if not isinstance(builder.scan, Volume):
        for target in set(targets.values()):  # A segment without frames is a negative label.
            builder.add_mask(np.zeros(builder.image_shape, bool), target)


def _get_segment_name(segment: Dataset) -> str:
    """Return the code meaning if it identifies a target, else the free-text Segment Label."""
    codes = segment.get("SegmentedPropertyTypeCodeSequence") or []
    code_meaning = " ".join(str(code.get("CodeMeaning", "")) for code in codes)
    return (
        code_meaning if map_class_names({0: code_meaning}, None)[0] else str(segment.get("SegmentLabel", ""))
    )


def _build_affine(frame: FrameGeometry) -> np.ndarray:
    (row_axis, column_axis), (row_spacing, column_spacing) = np.reshape(frame.cosines, (2, 3)), frame.spacing
    normal, origin = np.cross(row_axis, column_axis), np.array(frame.position)
    return build_affine(row_axis * column_spacing, column_axis * row_spacing, normal, origin)
