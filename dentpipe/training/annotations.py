"""Training examples of the 2D tooth networks: an image with one polygon per tooth."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from skimage.measure import find_contours

from dentpipe.teeth.fdi import ALL_NUMBERS, mirror_fdi

SUPERSAMPLING = 4


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """Polygons may overlap. The patient's right is on the left of the image."""

    image: np.ndarray
    """(channels, rows, columns), float32 in [0, 1]."""
    polygons: list[np.ndarray]
    """One (points, 2) polygon of x and y for each tooth. Pixel i spans i to i + 1."""
    numbers: list[int | None]

    @classmethod
    def from_masks(cls, image: np.ndarray, masks: dict[int, np.ndarray]) -> AnnotatedImage:
        """Trace one boolean mask per label. A label that is not an FDI number gives an unnumbered tooth."""
        masks = {label: mask for label, mask in masks.items() if mask.any()}
        numbers = [label if label in ALL_NUMBERS else None for label in masks]
        return cls(image.astype(np.float32), [_trace_contour(mask) for mask in masks.values()], numbers)

    @classmethod
    def from_labels(cls, image: np.ndarray, labels: np.ndarray) -> AnnotatedImage:
        return cls.from_masks(image, {int(label): labels == label for label in np.unique(labels) if label})

    @property
    def boxes(self) -> np.ndarray:
        return np.reshape([compute_bounding_box(polygon) for polygon in self.polygons], (-1, 4))

    def resize(self, scale: float) -> AnnotatedImage:
        size = np.maximum(np.round(np.multiply(self.image.shape[:0:-1], scale)), 1).astype(int)
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        image = np.stack(
            [cv2.resize(plane, size.tolist(), interpolation=interpolation) for plane in self.image]
        )
        exact_scale = size / self.image.shape[:0:-1]
        return replace(self, image=image, polygons=[polygon * exact_scale for polygon in self.polygons])

    def flip_horizontal(self) -> AnnotatedImage:
        """Return the flipped image and polygons, with left and right FDI numbers swapped."""
        return AnnotatedImage(
            np.ascontiguousarray(self.image[..., ::-1]),
            [polygon * (-1, 1) + (self.image.shape[2], 0) for polygon in self.polygons],
            [fdi and mirror_fdi(fdi) for fdi in self.numbers],
        )


def compute_bounding_box(polygon: np.ndarray) -> np.ndarray:
    return np.concatenate([polygon.min(0), polygon.max(0)])


def rasterize_polygon(polygon: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the fraction of each pixel inside `polygon`, for an image of `size` (width, height)."""
    supersampled_mask = np.zeros((size[1] * SUPERSAMPLING, size[0] * SUPERSAMPLING), np.uint8)
    cv2.fillPoly(supersampled_mask, [np.floor(polygon * SUPERSAMPLING).astype(np.int32)], 255)
    return cv2.resize(supersampled_mask, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def _trace_contour(mask: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    contours = find_contours(np.pad(mask[y : y + height, x : x + width], 1), 0.5, fully_connected="high")
    return max(contours, key=len)[:, ::-1] + (x - 0.5, y - 0.5)
