"""Training cases for `xray-teeth`, from the sets with numbered tooth polygons."""

import json
from pathlib import Path

import cv2
import numpy as np

from dentpipe.tasks.xray_teeth.training.train import resize_for_segmenter
from dentpipe.training.annotations import AnnotatedImage
from recipes.xray_datasets import NUMBERING, DatasetImage, draw_mask

MIXED_DENTITIONS = json.loads(Path(__file__).with_name("mixed_dentitions.json").read_text())
"""Model-labelled corrections to children's training images in `NUMBERING`, whose labels give primary teeth
permanent numbers or omit them: new numbers by old number, and boxes of omitted teeth by number."""
OCTAGON = np.array([(0.2, 0), (0.8, 0), (1, 0.2), (1, 0.8), (0.8, 1), (0.2, 1), (0, 0.8), (0, 0.2)])


def read_numbered_case(image: DatasetImage) -> AnnotatedImage:
    """The case at the segmenter's scale. Added boxes are octagons, which suit the detector only."""
    corrections = MIXED_DENTITIONS.get(image.path.stem, {}) if image.source == NUMBERING else {}
    teeth = [
        (polygon, corrections.get("renumbered", {}).get(name, int(name)))
        for name, polygons in image.polygons.items()
        if name.isdigit()
        for polygon in polygons
    ]
    for name, (x0, y0, x1, y1) in corrections.get("added", {}).items():
        teeth.append((OCTAGON * (x1 - x0, y1 - y0) + (x0, y0), int(name)))
    pixels = image.read_radiograph().normalize_intensity()[None]
    return resize_for_segmenter(AnnotatedImage(pixels, [p for p, _ in teeth], [fdi for _, fdi in teeth]))


def inpaint_all_teeth(case: AnnotatedImage) -> AnnotatedImage:
    """An edentulous copy of `case`, inpainted at a third of its resolution."""
    reduced = case.resize(1 / 3)
    mask = cv2.dilate(draw_mask(reduced.polygons, reduced.image.shape[1:]).view(np.uint8), np.ones((5, 5)))
    pixels = cv2.inpaint(cv2.convertScaleAbs(reduced.image[0], alpha=255), mask, 3, cv2.INPAINT_TELEA)
    return AnnotatedImage(pixels[None].astype(np.float32) / 255, [], []).resize(3)
