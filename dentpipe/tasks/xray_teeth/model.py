"""The `xray-teeth` model: the teeth of a 2D X-ray, segmented and numbered."""

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import ndimage
from torch import nn

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.networks.bundle import load_weights, read_config
from dentpipe.networks.runtime import limit_blas_threads
from dentpipe.tasks.xray_teeth.numbering import PRIMARY_THRESHOLD, number_teeth
from dentpipe.tasks.xray_teeth.search import (
    DETECTION_THRESHOLD,
    compute_working_scale,
    detect_coarse,
    refine_detections,
    rescale_image,
    score_detections,
)
from dentpipe.tasks.xray_teeth.view_classifier import ImageClass, ViewClassifier, classify_view
from dentpipe.teeth.detector import TOOTH_HEIGHT, Detections, Detector
from dentpipe.teeth.fdi import FIRST_UNNUMBERED, ToothType, get_tooth_type, is_left, mirror_fdi
from dentpipe.teeth.result import View, XrayTeeth, XrayTooth
from dentpipe.teeth.segmenter import Segmenter, paste_masks, segment_teeth

MIN_SIDE = 64
MAX_ASPECT_RATIO = 6
WORKING_SIZE = 1100
"""Larger images are first reduced to the area of a square with this side."""
SEGMENTER_ZOOM = 2
"""The segmenter's scale as a multiple of the working scale."""
MIN_DENTAL_TOOTH_COUNT, MIN_DENTAL_CONFIDENCE = 3, 0.8
"""An image with this many teeth of this confidence is a dental X-ray, whatever the classifier says."""
MIN_NUMBER_CONFIDENCE = {View.PANORAMIC: 0.3, View.PARTIAL: 0.9, View.INTRAORAL: np.inf}
MIN_UNNUMBERED_CONFIDENCE = {View.PANORAMIC: 0.4, View.PARTIAL: 0.4, View.INTRAORAL: DETECTION_THRESHOLD}

VIEW_NOTES = {
    View.PARTIAL: "Only part of the dentition is in view, so teeth are numbered only where that is clear.",
    View.INTRAORAL: "Intraoral image: teeth get no numbers, and the model was not trained on this view.",
}
SIDE_NOTES = {
    None: "The file does not say which side is which: the patient's right was assumed to be on the left.",
    True: "The file says that the patient's right is on the image's right; the numbers follow that.",
}
UNNUMBERED_NOTE = "Some teeth have no number: they are supernumerary, or their number is uncertain."
PERMANENT_ONLY_NOTE = "This model version knows no primary teeth, so do not rely on a child's numbers."


class XrayTeethModel(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        """The networks that `config` describes, with random weights."""
        super().__init__()
        self.classifier = ViewClassifier(config.get("view_class_count", ImageClass.INTRAORAL))
        self.detects_primary_teeth = config.get("detects_primary_teeth", False)
        self.detector = Detector(1, self.detects_primary_teeth)
        self.segmenter = Segmenter(1)

    @classmethod
    def load(cls, directory: Path) -> Self:
        model = cls(read_config(directory))
        load_weights(directory, model)
        return model

    @limit_blas_threads
    def predict_teeth(self, radiograph: Radiograph) -> XrayTeeth:
        """Raises `UnusableScanError` for an image that is not a dental X-ray."""
        image = preprocess_radiograph(radiograph)
        view, rotation_count, detections = self.detect_view_and_teeth(image, radiograph.intraoral)
        image = np.ascontiguousarray(np.rot90(image, rotation_count))
        numbers, probabilities = number_teeth(detections)
        if view is View.PARTIAL and _has_bilateral_molars(numbers, probabilities):
            view = View.PANORAMIC
        numbers = [
            fdi if probability >= MIN_NUMBER_CONFIDENCE[view] else None
            for fdi, probability in zip(numbers, probabilities, strict=True)
        ]
        mirrored = None if rotation_count else radiograph.mirrored
        if mirrored:
            numbers = [fdi and mirror_fdi(fdi) for fdi in numbers]

        teeth, unnumbered_labels = [], count(FIRST_UNNUMBERED)
        is_numbered = np.array([fdi is not None for fdi in numbers], bool)
        keep_mask = is_numbered | (detections.confidence >= MIN_UNNUMBERED_CONFIDENCE[view])
        for index in np.flatnonzero(keep_mask):
            fdi = numbers[index]
            tooth_type = get_tooth_type(fdi) if fdi else _get_detected_type(detections, index)
            confidence = float(detections.confidence[index] * (probabilities[index] if fdi else 1))
            label = fdi or next(unnumbered_labels)
            teeth.append(
                XrayTooth(label=label, fdi=fdi, type=tooth_type, confidence=confidence, box=(0, 0, 0, 0))
            )
        shape = np.rot90(radiograph.pixels, rotation_count).shape
        mask = self._segment_detections(image, detections[keep_mask], [tooth.label for tooth in teeth], shape)
        mask = np.ascontiguousarray(np.rot90(mask, -rotation_count))
        teeth = _add_boxes(teeth, mask)
        return XrayTeeth(mask, teeth, view, self._build_notes(teeth, view, rotation_count, mirrored))

    def detect_view_and_teeth(
        self, image: np.ndarray, intraoral: bool | None = None
    ) -> tuple[View, int, Detections]:
        """The view, the quarter turns that set `image` upright, and the teeth in the upright image."""
        probabilities = classify_view(self.classifier, image)
        if probabilities[0, ImageClass.NEGATIVE_PANORAMIC] > 0.9:
            raise UnusableScanError(
                "The X-ray is a negative: its teeth are darker than air.", "Export it with bright teeth."
            )
        rotation_count = int(probabilities[:, ImageClass.PANORAMIC].argmax())
        panoramic_probability = 0 if intraoral else probabilities[rotation_count, ImageClass.PANORAMIC]
        is_panoramic = panoramic_probability > 0.5
        coarse_detections = {
            option: detect_coarse(self.detector, np.rot90(image, option), panoramic_probability)
            for option in ({0, rotation_count} if is_panoramic else (0, 1))
        }
        rotation_count = max(
            coarse_detections,
            key=lambda option: score_detections(coarse_detections[option]) + 0.3 * (option == 0),
        )
        upright_image = np.rot90(image, rotation_count)
        detections = refine_detections(self.detector, upright_image, coarse_detections[rotation_count])
        image_class = probabilities.mean(0).argmax()
        confident_count = (detections.confidence > MIN_DENTAL_CONFIDENCE).sum()
        if image_class == ImageClass.OTHER and not intraoral and confident_count < MIN_DENTAL_TOOTH_COUNT:
            raise UnusableScanError(
                "The image does not look like a dental X-ray.", "Give a panoramic or an intraoral X-ray."
            )
        if is_panoramic:
            return View.PANORAMIC, rotation_count, detections
        if intraoral is None:
            intraoral = image_class == ImageClass.INTRAORAL or _has_intraoral_size(
                detections, upright_image.shape
            )
        return View.INTRAORAL if intraoral else View.PARTIAL, rotation_count, detections

    def _segment_detections(
        self, image: np.ndarray, detections: Detections, labels: list[int], shape: tuple[int, ...]
    ) -> np.ndarray:
        """A uint8 mask of `shape`, with one of `labels` for each of the `detections` in `image`."""
        if not len(detections):
            return np.zeros(shape, np.uint8)
        resized_image, scale = rescale_image(
            image, SEGMENTER_ZOOM * compute_working_scale(detections, image.shape)
        )
        logits = segment_teeth(self.segmenter, resized_image[None], detections.boxes * np.tile(scale, 2))
        boxes = detections.boxes * np.tile(np.divide(shape, image.shape)[::-1], 2)
        return paste_masks(logits, boxes, labels, shape)

    def _build_notes(
        self, teeth: list[XrayTooth], view: View, rotation_count: int, mirrored: bool | None
    ) -> list[str]:
        notes = [VIEW_NOTES.get(view)]
        if rotation_count:
            notes.append("The image is not upright. It was rotated for detection; the mask is not rotated.")
        if not teeth:
            notes.append("No teeth were found.")
        if view is View.PANORAMIC and not all(tooth.fdi for tooth in teeth):
            notes += [UNNUMBERED_NOTE, None if self.detects_primary_teeth else PERMANENT_ONLY_NOTE]
        if any(tooth.fdi for tooth in teeth):
            notes.append(SIDE_NOTES.get(mirrored))
        return [note for note in notes if note]


def preprocess_radiograph(radiograph: Radiograph) -> np.ndarray:
    """The X-ray in [0, 1], reduced to at most `WORKING_SIZE`."""
    short_side, long_side = sorted(radiograph.pixels.shape)
    if short_side < MIN_SIDE or long_side > MAX_ASPECT_RATIO * short_side:
        raise UnusableScanError(
            f"The image is too small or too narrow for a dental X-ray: expected sides of at least {MIN_SIDE} "
            f"pixels and an aspect ratio of at most {MAX_ASPECT_RATIO}; got {long_side}x{short_side}.",
            "Give the X-ray at its full size.",
        )
    image = radiograph.normalize_intensity()
    if image.min() == image.max():
        raise UnusableScanError("The image is blank.", "Export the X-ray again.")
    downscale_factor = WORKING_SIZE / np.sqrt(image.size)
    return rescale_image(image, np.full(2, downscale_factor))[0] if downscale_factor < 1 else image


def _get_detected_type(detections: Detections, index: int) -> ToothType:
    """The type output names a primary tooth's successor, and a premolar succeeds a molar."""
    tooth_type = list(ToothType)[detections.types[index].argmax()]
    is_primary_molar = tooth_type is ToothType.PREMOLAR and detections.primary[index] >= PRIMARY_THRESHOLD
    return ToothType.MOLAR if is_primary_molar else tooth_type


def _has_bilateral_molars(numbers: list[int | None], probabilities: np.ndarray) -> bool:
    """Whether left and right molars are in view, as in a panoramic that was cropped to the teeth."""
    molars = {fdi for fdi, p in zip(numbers, probabilities, strict=True) if fdi and p > 0.8 and fdi % 10 > 5}
    return len({is_left(fdi) for fdi in molars}) == 2


def _has_intraoral_size(detections: Detections, shape: tuple[int, ...]) -> bool:
    """Whether the image has the aspect of a film or sensor, and is at most a few teeth across."""
    if max(shape) > 1.8 * min(shape) or not len(detections):
        return False
    return bool((compute_working_scale(detections, shape) * shape[::-1]).max() < 3 * TOOTH_HEIGHT)


def _add_boxes(teeth: list[XrayTooth], mask: np.ndarray) -> list[XrayTooth]:
    """The teeth that have pixels in `mask`, sorted by label, each with its bounding box."""
    boxes = ndimage.find_objects(mask, 255)
    return [
        replace(tooth, box=(box[1].start, box[0].start, box[1].stop, box[0].stop))
        for tooth in sorted(teeth, key=lambda tooth: tooth.label)
        if (box := boxes[tooth.label - 1])
    ]
