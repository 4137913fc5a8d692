"""The public X-ray sets behind the pretrained models, and their fixed splits."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import cv2
import numpy as np

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.read import read_scan
from dentpipe.teeth.result import View


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


NUMBERING, RESTORED = "numbering", "numbering-restored"
PANORAMIC_A, PANORAMIC_B = "findings/panoramic-a", "findings/panoramic-b"
PERIAPICAL, CROWD, EXPERT = "findings/periapical", "findings/intraoral-crowd", "findings/intraoral-expert"
DC1000, CROPS = "caries/panoramics", "caries/crops"
VIEWS = (
    dict.fromkeys([NUMBERING, RESTORED, PANORAMIC_A, PANORAMIC_B, DC1000], View.PANORAMIC)
    | dict.fromkeys([PERIAPICAL, CROWD, EXPERT], View.INTRAORAL)
    | {CROPS: View.PARTIAL}
)

SPLIT_PATTERNS = defaultdict(
    lambda: "...TTV....", {NUMBERING: "V..T......T...", DC1000: ".T.T.V.T.T", EXPERT: ".T.T.V.T.T"}
)
"""Repeated over a set's images in name order: T is test, V is validation, and the rest is training."""
REPEATED_PATIENTS = (
    *((3, 9), (5, 340), (32, 123), (34, 189), (37, 273), (44, 337), (45, 47), (49, 163), (49, 259)),
    *((63, 249), (67, 130), (76, 304), (80, 396), (84, 110), (124, 253), (129, 175), (210, 214)),
    *((252, 255), (261, 372), (294, 322)),
)
"""Indices of `PANORAMIC_A` images of one patient, found by correlation. A pair has the split of its first."""


@dataclass(frozen=True)
class DatasetImage:
    source: str
    path: Path
    polygons: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """The (points, 2) polygons of every category that the source labels, even if this image has none."""
    boxes: list[np.ndarray] = field(default_factory=list)
    """Annotations without a polygon that are caries, as x0, y0, x1, y1."""

    def read_radiograph(self) -> Radiograph:
        scan = read_scan(self.path)
        assert isinstance(scan, Radiograph)
        return scan

    def read_caries_mask(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """The boolean mask without `boxes`, or None if the source does not label caries."""
        if self.source in (DC1000, CROPS):
            mask_path = self.path.parents[1] / "masks" / f"{self.path.stem}.png"
            return np.asarray(cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE)) > 127
        return draw_mask(self.polygons["caries"], shape) if "caries" in self.polygons else None


def list_images(data_directory: Path, source: str, split: Split) -> list[DatasetImage]:
    directory = data_directory / source
    if source == CROPS:
        return [DatasetImage(source, path) for path in _list_crops(directory, split)]
    if source == DC1000:
        paths = sorted(directory.glob("images/*.jpg"), key=lambda path: int(path.stem))
        images = [DatasetImage(source, path) for path in paths]
    else:
        images = _read_coco(source, directory)
    pattern, splits = SPLIT_PATTERNS[source], {"T": Split.TEST, "V": Split.VALIDATION, ".": Split.TRAIN}
    first_indices = {
        repeat_index: first_index for first_index, repeat_index in REPEATED_PATIENTS if source == PANORAMIC_A
    }
    return [
        image
        for index, image in enumerate(images)
        if splits[pattern[first_indices.get(index, index) % len(pattern)]] is split
    ]


def draw_mask(polygons: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The union of `polygons` as a boolean mask."""
    mask = np.zeros(shape, np.uint8)
    for polygon in polygons:
        cv2.fillPoly(mask, [np.round(polygon - 0.5).astype(np.int32)], 1)
    return mask.view(bool)


def _list_crops(directory: Path, split: Split) -> list[Path]:
    """Split by ranges of numbers, since consecutive crops may be of one patient."""
    selected_images = []
    for prefix in ("caries", "sound"):
        paths = {int(path.stem.split("-")[1]): path for path in directory.glob(f"images/{prefix}-*.jpg")}
        for number, path in sorted(paths.items()):
            fraction = number / max(paths)
            held_out = (
                Split.TEST if fraction > 0.85 else Split.VALIDATION if 0.35 < fraction <= 0.47 else None
            )
            if (held_out or Split.TRAIN) is split:
                selected_images.append(path)
    return selected_images


def _read_coco(source: str, directory: Path) -> list[DatasetImage]:
    coco = json.loads((directory / "annotations.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    images = {
        image["id"]: DatasetImage(
            source, directory / image["file_name"], {name: [] for name in names.values()}
        )
        for image in sorted(coco["images"], key=lambda image: image["file_name"])
    }
    for annotation in coco["annotations"]:
        image, name = images[annotation["image_id"]], names[annotation["category_id"]]
        if polygon_parts := annotation.get("segmentation"):
            image.polygons[name].append(np.reshape(max(polygon_parts, key=len), (-1, 2)))
        elif name == "caries":
            image.boxes.append(np.reshape(annotation["bbox"], (2, 2)).cumsum(0).ravel())
    return list(images.values())
