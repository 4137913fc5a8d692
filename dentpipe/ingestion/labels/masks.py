"""Import label volumes and mask images."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import RASTER_FORMATS, Format, detect_format
from dentpipe.imaging.orientation import get_axis_code
from dentpipe.imaging.raster import read_raster
from dentpipe.imaging.read import read_volume
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion.labels.builder import LabelBuilder
from dentpipe.ingestion.labels.names import get_task_mask_kinds, read_class_names, read_segment_names
from dentpipe.ingestion.schemes import CARIES, UNNUMBERED, LabelScheme, map_class_ids, map_class_names
from dentpipe.ingestion.source import LabelFile
from dentpipe.teeth.fdi import PRIMARY_NUMBERS

_CARIES_QUALIFIERS = ("masks", "mask", "caries")


def import_mask(label: LabelFile, builder: LabelBuilder) -> None:
    path, kind = label.file.get_local_path(), get_task_mask_kinds().get(label.qualifier)
    is_image = detect_format(path) in RASTER_FORMATS
    if not kind:
        (_import_mask_image if is_image else _import_label_volume)(label, builder)
    elif is_image:
        builder.set_image(kind, _to_uint8(_to_single_channel(read_raster(path, palette_indices=True))))
    else:
        volume = _read_oriented_volume(path, builder)
        builder.add_volume(Volume(_to_uint8(volume.voxels), volume.affine), allow_cropped=False, kind=kind)


def _import_label_volume(label: LabelFile, builder: LabelBuilder) -> None:
    path, scan = label.file.get_local_path(), builder.volume
    segment_names = read_segment_names(path) if detect_format(path) is Format.NRRD else {}
    volume = _read_oriented_volume(path, builder)
    if volume.voxels.dtype.kind == "f" or volume.voxels.min() < 0:
        raise UnusableScanError("The label values are not non-negative integers.", "Export a label map.")
    class_ids = sorted({int(value) for plane in volume.voxels for value in np.unique(plane[plane > 0])})
    names = segment_names or read_class_names(label.class_names_file)
    lookup_table = np.zeros(max(class_ids, default=0) + 1, np.uint8)
    for class_id, target in map_class_ids(class_ids, names, builder.scheme).items():
        lookup_table[class_id] = builder.get_mask_value(target, class_id)
    teeth = np.zeros(volume.voxels.shape, np.uint8)
    for plane, teeth_plane in zip(volume.voxels, teeth, strict=True):
        teeth_plane[plane > 0] = lookup_table[plane[plane > 0]]
    is_cropped = bool(segment_names) and teeth.size < scan.voxels.size  # Slicer crops segmentations.
    builder.add_volume(Volume(teeth, volume.affine), allow_cropped=is_cropped)


def _read_oriented_volume(path: Path, builder: LabelBuilder) -> Volume:
    """Apply the scan's reorientation, unless the labels have the override's axis code or none."""
    if builder.reorientation is not None:
        with suppress(UnusableScanError):
            volume = read_volume(path)
            is_reoriented = get_axis_code(volume.affine) == builder.orientation
            return volume if is_reoriented else Volume(volume.voxels, builder.reorientation @ volume.affine)
    return read_volume(path, builder.orientation)


def _import_mask_image(label: LabelFile, builder: LabelBuilder) -> None:
    path, names = label.file.get_local_path(), read_class_names(label.class_names_file)
    pixels = read_raster(path)
    is_gray = pixels.ndim == 2 or not np.ptp(pixels, axis=2).any()
    values = read_raster(path, palette_indices=True) if pixels.ndim == 3 else pixels
    if label.qualifier in _CARIES_QUALIFIERS:
        # A single value from 51 to 85 is a primary tooth only if the scheme or the class names declare it.
        primary_ids = [fdi for fdi in PRIMARY_NUMBERS if builder.scheme is LabelScheme.FDI or fdi in names]
        if (lesions := _binarize_mask(pixels if is_gray else values, label, primary_ids)) is not None:
            builder.add_mask(lesions, CARIES)
            return
    values = _to_single_channel(values)
    class_ids = np.unique(values[values > 0]).tolist()
    for class_id, target in map_class_ids(class_ids, names, builder.scheme).items():
        builder.add_mask(values == class_id, target, class_id)
    # A named class that is absent from the mask is a negative label.
    for target in set(map_class_names(names, builder.scheme).values()) or {UNNUMBERED}:
        if label.qualifier != "teeth" or target != CARIES:
            builder.add_mask(np.zeros(values.shape, bool), target)


def _binarize_mask(pixels: np.ndarray, label: LabelFile, primary_ids: list[int]) -> np.ndarray | None:
    """Return the foreground of a binary mask, even with antialiased or JPEG edges; None for a label map."""
    channels = np.atleast_3d(pixels)
    intensity = channels.max(axis=2)
    colors = np.unique(channels[intensity > 0], axis=0)
    if len(colors) == 0 or (len(colors) == 1 and colors.max() not in (*range(2, 49), *primary_ids)):
        return intensity > 0
    if label.qualifier == "caries" and colors.max() < 128:
        return intensity > 0  # Lesion grades.
    is_full_range_gray = colors.max() >= 250 and not np.ptp(colors, axis=1).any()
    midtone_count = np.count_nonzero((intensity > 32) & (intensity < 224))
    is_binary = is_full_range_gray and midtone_count < np.count_nonzero(intensity >= 224)
    return intensity >= 128 if is_binary else None


def _to_single_channel(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and np.ptp(pixels, axis=2).any():
        raise UnusableScanError("The mask encodes classes as RGB colors.", "Save one value per class.")
    return pixels if pixels.ndim == 2 else pixels[..., 0]


def _to_uint8(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > 255:
        raise UnusableScanError("The label values are not integers from 0 to 255.", "Export 8-bit labels.")
    return values.astype(np.uint8)
