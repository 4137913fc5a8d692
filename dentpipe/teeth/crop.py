"""The crop of an X-ray around its teeth, at a scale set by their size."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

from dentpipe.teeth.fdi import ToothType
from dentpipe.teeth.result import XrayTeeth, XrayTooth

MOLAR_WIDTH = 56
"""The width of a molar in pixels at the working scale, where a pixel is about 0.2 mm."""
MAX_SIDE = 2048
"""Bounds the crop size when small teeth lie far acropped."""

_THICKNESS_RATIOS = {
    ToothType.INCISOR: 0.55,
    ToothType.CANINE: 0.62,
    ToothType.PREMOLAR: 0.66,
    ToothType.MOLAR: 0.9,
}
"""The largest inscribed circle of a tooth in a panoramic, as a fraction of a molar's width."""


@dataclass(frozen=True)
class CropTransform:
    window: tuple[slice, slice]
    """Rows and columns of the image."""
    scale: float
    """Working pixels per image pixel."""
    is_transposed: bool = False
    """Whether rows and columns are swapped to make horizontal teeth vertical."""

    @classmethod
    def from_teeth(cls, teeth: XrayTeeth, margin: float = 0.5) -> Self:
        """The crop around `teeth` (at least one), with `margin` in molar widths."""
        width = estimate_molar_width(teeth)
        boxes = np.array([tooth.box for tooth in teeth.teeth])
        box = (*boxes[:, :2].min(0), *boxes[:, 2:].max(0))
        window = convert_box_to_slices(box, round(margin * width), teeth.mask.shape)
        squared_width, squared_height = np.square(boxes[:, 2:] - boxes[:, :2]).sum(0)
        scale = min(MOLAR_WIDTH / width, MAX_SIDE / max(teeth.mask[window].shape))
        return cls(window, scale, is_transposed=bool(squared_width > 1.5 * squared_height))

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """An image's window at the working scale, as float32."""
        cropped_image = image[self.window].astype(np.float32, copy=False)
        return self._resize(cropped_image, cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR)

    def crop_labels(self, labels: np.ndarray) -> np.ndarray:
        return self._resize(labels[self.window], cv2.INTER_NEAREST_EXACT)

    def paste_values(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """A float map at the working scale, pasted into an image of zeros."""
        image = np.zeros(shape, np.float32)
        image[self.window] = cv2.resize(self._transpose(values), image[self.window].shape[::-1])
        return image

    def _resize(self, cropped: np.ndarray, interpolation: int) -> np.ndarray:
        rows, columns = (max(round(side * self.scale), 1) for side in cropped.shape)
        return self._transpose(cv2.resize(cropped, (columns, rows), interpolation=interpolation))

    def _transpose(self, image: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(image.T) if self.is_transposed else image


@lru_cache(maxsize=1)  # Called by the caries model, the checks and the previews.
def estimate_molar_width(teeth: XrayTeeth) -> float:
    """The width of a molar in pixels, from each tooth's thickness, which is robust to tilt and cropping."""
    return float(
        np.median(
            [_measure_thickness(tooth, teeth.mask) / _THICKNESS_RATIOS[tooth.type] for tooth in teeth.teeth]
        )
    )


def convert_box_to_slices(box: tuple[int, ...], margin: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The rows and columns of a box (x0, y0, x1, y1) and its margin that lie in the image."""
    x0, y0, x1, y1 = map(int, box)
    return np.s_[
        max(y0 - margin, 0) : min(y1 + margin, shape[0]), max(x0 - margin, 0) : min(x1 + margin, shape[1])
    ]


def _measure_thickness(tooth: XrayTooth, mask: np.ndarray) -> float:
    tooth_mask = mask[convert_box_to_slices(tooth.box, 1, mask.shape)] == tooth.label
    depth = cv2.distanceTransform(tooth_mask.view(np.uint8), cv2.DIST_L2, 5).max()
    return float(np.clip(2 * depth, 1, max(tooth_mask.shape)))
