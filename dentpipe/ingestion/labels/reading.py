"""Merge the label files of a scan into one Labels object."""

from contextlib import suppress

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import wrap_parse_errors
from dentpipe.imaging.labels import Labels
from dentpipe.imaging.orientation import is_axis_code, resolve_orientation
from dentpipe.ingestion.files import SourceFile
from dentpipe.ingestion.labels import masks, points, polygons, seg
from dentpipe.ingestion.labels.builder import LabelBuilder
from dentpipe.ingestion.schemes import LabelScheme
from dentpipe.ingestion.source import LabelFormat, Scan, ScanSource

_IMPORTERS = {
    LabelFormat.POINTS: points.import_points,
    LabelFormat.COCO: polygons.rasterize_coco,
    LabelFormat.YOLO: polygons.rasterize_yolo,
    LabelFormat.SEG: seg.import_seg,
    LabelFormat.MASK: masks.import_mask,
}


def read_labels(
    source: ScanSource, scan: Scan, scheme: LabelScheme | None
) -> tuple[Labels, list[tuple[SourceFile, UnusableScanError]]]:
    """Return the merged labels of the valid files, and the error of each invalid file."""
    labels, failures, reorientation = Labels(), [], _compute_reorientation(source)
    for label in dict.fromkeys(source.labels):
        try:
            label.file.get_local_path()  # Outside `wrap_parse_errors`: a failed download is not a rejection.
            builder = LabelBuilder(scan, scheme, source.row.orientation, reorientation)
            with wrap_parse_errors(f"The {label.format} label file is invalid.", "Export the labels again."):
                _IMPORTERS[label.format](label, builder)
            imported_labels = builder.build_labels()
            merged_labels, has_overlap = (
                labels.merge(imported_labels),
                set(imported_labels.kinds) & set(labels.kinds),
            )
            if (
                has_overlap
                and merged_labels.compute_digest() != imported_labels.merge(labels).compute_digest()
            ):
                raise UnusableScanError("Two files have conflicting labels.", "Keep one of them.")
            labels = merged_labels
        except UnusableScanError as error:
            failures.append((label.file, error))
    return labels, failures


def _compute_reorientation(source: ScanSource) -> np.ndarray | None:
    """Return the transform from the header's coordinates to the override's; None without a header affine."""
    override = source.row.orientation
    if not (override and is_axis_code(override) and source.labels):
        return np.eye(4)
    with suppress(UnusableScanError):
        header_affine = source.read_header_affine()
        return resolve_orientation(header_affine, override, None) @ np.linalg.inv(header_affine)
    return None
