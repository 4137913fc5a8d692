"""Detecting teeth of unknown size: a coarse pass over several scales, then a pass at their typical size."""

import cv2
import numpy as np

from dentpipe.teeth.detector import Detections, Detector, apply_nms, propose_detections

PANORAMIC_SIZES: tuple[int, ...] = (290, 420)
"""Square roots of the areas that the coarse pass resizes an image to."""
CLOSE_UP_SIZES = (85, 140, 240)
REFINEMENT_SCALES = (0.9, 1.0, 1.15)
"""The scales of the second pass, as multiples of the working scale."""
MAX_SIZE = 800
"""The square root of the largest area at the working scale."""
DETECTION_THRESHOLD = 0.3
HIGH_CONFIDENCE = 0.5
DENTITION_HALF_SIZE = np.array([190, 95])
"""At the working scale. The second pass covers this much, however few teeth the first one found."""

_UPPER = ((20, 59), (18, 56), (20, 63), (21, 55), (20, 54), (28, 50), (28, 50), (27, 37))
_LOWER = ((13, 42), (16, 46), (19, 54), (21, 52), (26, 54), (42, 54), (43, 50), (37, 37))
TYPICAL_BOXES = np.array(_UPPER[::-1] + _UPPER + _LOWER[::-1] + _LOWER)
"""The median width and height of each of `PERMANENT_NUMBERS` at the working scale."""


def detect_coarse(detector: Detector, image: np.ndarray, panoramic_probability: float) -> Detections:
    """The detections at the size with the best score. An image of uncertain view tries all sizes."""
    sizes = PANORAMIC_SIZES * bool(panoramic_probability > 0.02)
    sizes += CLOSE_UP_SIZES * bool(panoramic_probability < 0.8)
    scales = (np.full(2, size / np.sqrt(image.size)) for size in sizes)
    proposals = (_propose_at_scale(detector, image, scale) for scale in scales)
    return max(
        (apply_nms(pass_detections, DETECTION_THRESHOLD) for pass_detections in proposals),
        key=score_detections,
    )


def refine_detections(detector: Detector, image: np.ndarray, coarse: Detections) -> Detections:
    """Detect again around the `coarse` teeth, with their size, aspect and contrast normalized."""
    if not len(coarse):
        return coarse
    scale = compute_working_scale(coarse, image.shape)
    half_size, center = DENTITION_HALF_SIZE / scale, coarse.centers.mean(0)
    start = np.minimum(coarse.boxes[:, :2].min(0) - half_size / 3, center - half_size)
    stop = np.maximum(coarse.boxes[:, 2:].max(0) + half_size / 3, center + half_size)
    (x0, y0), (x1, y1) = start.clip(0).astype(int), stop.astype(int)
    window = image[y0:y1, x0:x1]
    low, high = np.percentile(window[::3, ::3], [0.5, 99.5]).tolist()
    window = ((window - low) / max(high - low, 1e-3)).clip(0, 1)
    pass_detections = [
        detections
        for zoom in REFINEMENT_SCALES
        for detections in _propose_at_scale(detector, window, scale * zoom)
    ]
    return apply_nms(pass_detections, DETECTION_THRESHOLD).transform_boxes(np.ones(2), np.array([x0, y0]))


def score_detections(teeth: Detections) -> float:
    """Approximately the number of high-confidence teeth."""
    return float((teeth.confidence**4).sum())


def compute_working_scale(teeth: Detections, shape: tuple[int, ...]) -> np.ndarray:
    """The factors in x and y that bring `teeth` to the sizes of `TYPICAL_BOXES`."""
    teeth = teeth[teeth.confidence >= min(HIGH_CONFIDENCE, np.median(teeth.confidence))]
    log_ratios = np.log(teeth.numbers @ TYPICAL_BOXES / teeth.sizes)
    is_uncropped = (teeth.boxes[:, 1] > 0.02 * shape[0]) & (teeth.boxes[:, 3] < 0.98 * shape[0])
    x_ratio = np.median(log_ratios[:, 0])
    y_ratio = np.median(log_ratios[is_uncropped, 1]) if is_uncropped.any() else x_ratio
    # The aspect estimate is shrunk towards 1 when there are few teeth.
    log_stretch = (x_ratio - y_ratio) / 2 * is_uncropped.sum() / (is_uncropped.sum() + 10)
    size = min((x_ratio + y_ratio) / 2, np.log(MAX_SIZE / np.sqrt(shape[0] * shape[1])))
    return np.exp([size + log_stretch, size - log_stretch])


def rescale_image(image: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The resized image, and the exact factors in x and y after rounding to whole pixels."""
    size = np.maximum(np.round(scale * image.shape[::-1]), 1).astype(int)
    interpolation = cv2.INTER_AREA if scale.min() < 1 else cv2.INTER_CUBIC
    return cv2.resize(image, size.tolist(), interpolation=interpolation), size / image.shape[::-1]


def _propose_at_scale(detector: Detector, image: np.ndarray, scale: np.ndarray) -> list[Detections]:
    resized_image, exact_scale = rescale_image(image, scale)
    pass_detections = propose_detections(detector, resized_image[None])
    return [detections.transform_boxes(1 / exact_scale, np.zeros(2)) for detections in pass_detections]
