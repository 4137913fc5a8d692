"""Rasterize COCO and YOLO polygons and boxes on an X-ray."""

import json
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dentpipe.ingestion import schemes
from dentpipe.ingestion.files import SourceFile
from dentpipe.ingestion.labels.builder import LabelBuilder, PixelBox, build_alignment_error
from dentpipe.ingestion.labels.names import read_class_names
from dentpipe.ingestion.source import LabelFile
from dentpipe.ingestion.tables import read_text_detecting_encoding

_BOUNDS_TOLERANCE = 0.05
"""The maximum distance of a vertex outside the image, as a fraction of the image size."""


class _CocoDataset(NamedTuple):
    names: dict[int, str]
    images: dict[str, dict[str, Any]]
    annotations: dict[object, list[dict[str, Any]]]


def rasterize_coco(label: LabelFile, builder: LabelBuilder) -> None:
    coco = _load_coco(label.file)
    image, (height, width) = coco.images[label.qualifier], builder.image_shape
    builder.check_image_shape((int(image.get("height") or height), int(image.get("width") or width)))
    annotations = coco.annotations.get(image["id"], [])
    targets = _resolve_classes([annotation["category_id"] for annotation in annotations], coco.names, builder)
    for index, annotation in enumerate(annotations):
        target = targets[annotation["category_id"]]
        if target and annotation.get("segmentation"):
            builder.add_mask(_decode_mask(annotation["segmentation"], builder), target, index)
        elif target:
            x, y, box_width, box_height = annotation["bbox"]
            builder.add_box(_compute_box([x, y, x + box_width, y + box_height], builder), target)


def rasterize_yolo(label: LabelFile, builder: LabelBuilder) -> None:
    size = np.array(builder.image_shape[::-1])
    text = read_text_detecting_encoding(label.file.get_local_path())
    rows = [line.split() for line in text.splitlines() if line.strip()]
    names = read_class_names(label.class_names_file)
    targets = _resolve_classes([int(row[0]) for row in rows], names, builder)
    for index, row in enumerate(rows):
        target, coordinates = targets[int(row[0])], np.array(row[1:], float)
        if len(coordinates) in (4, 5):  # The fifth value is a confidence.
            center, extent = coordinates[:4].reshape(2, 2) * size
            builder.add_box(_compute_box([*center - extent / 2, *center + extent / 2], builder), target)
        else:
            polygon = (coordinates.reshape(-1, 2) * size).ravel().tolist()
            builder.add_mask(_decode_mask([polygon], builder), target, index)


def _resolve_classes(class_ids: list[int], names: dict[int, str], builder: LabelBuilder) -> dict[int, int]:
    """Class ids may start at 0 or 1, so `names` is required unless the scheme is FDI."""
    if names or builder.scheme is not schemes.LabelScheme.FDI:
        schemes.require_class_names(names, builder.scheme)
    if schemes.CARIES in schemes.map_class_names(names, builder.scheme).values():
        builder.add_mask(np.zeros(builder.image_shape, bool), schemes.CARIES)
    return schemes.map_class_ids(class_ids, names, builder.scheme)


@lru_cache(maxsize=2)
def _load_coco(file: SourceFile) -> _CocoDataset:
    coco = json.loads(file.get_local_path().read_bytes())
    annotations = defaultdict(list)
    for annotation in coco["annotations"]:
        annotations[annotation["image_id"]].append(annotation)
    names = {category["id"]: str(category["name"]) for category in coco["categories"]}
    return _CocoDataset(names, {str(image["file_name"]): image for image in coco["images"]}, annotations)


def _decode_mask(segmentation: Any, builder: LabelBuilder) -> np.ndarray:
    """Return the boolean mask of a COCO `segmentation`: polygons or a run-length encoding."""
    from pycocotools import mask

    height, width = builder.image_shape
    if isinstance(segmentation, dict):
        builder.check_image_shape(tuple(segmentation["size"]))
        is_uncompressed = isinstance(segmentation["counts"], list)
        rle = mask.frPyObjects(segmentation, height, width) if is_uncompressed else segmentation
    elif polygons := [polygon for polygon in segmentation if len(polygon) >= 6]:
        for polygon in polygons:
            _compute_box(polygon, builder)  # Checks the bounds.
        rle = mask.merge(mask.frPyObjects(polygons, height, width))
    else:
        return np.zeros((height, width), bool)
    return mask.decode(rle).astype(bool)


def _compute_box(coordinates: list[float], builder: LabelBuilder) -> PixelBox:
    """Return the clipped bounding box of `coordinates` (x, y, x, y, ...), which must be inside the image."""
    size, points = np.array(builder.image_shape[::-1]), np.reshape(coordinates, (-1, 2))
    if not (np.abs(points / size - 0.5) <= 0.5 + _BOUNDS_TOLERANCE).all():
        raise build_alignment_error(f"a vertex is over {_BOUNDS_TOLERANCE:.0%} outside the image")
    x0, y0, x1, y1 = np.rint(np.clip([points.min(axis=0), points.max(axis=0)], 0, size)).ravel()
    return int(x0), int(y0), int(x1), int(y1)
