"""The training-free caries method: preprocessing, FCM-FRWS, Otsu thresholding and MDOT within the crowns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import cv2
import numpy as np
from pydantic import AliasChoices, ConfigDict, Field
from pydantic.dataclasses import dataclass
from skimage.filters import threshold_otsu

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.tasks.caries.fcm import fit_fuzzy_c_means
from dentpipe.tasks.caries.features import (
    CROWN_HEIGHT,
    FEATURES,
    compute_pixel_features,
    compute_position_maps,
)
from dentpipe.tasks.caries.lesions import iter_regions
from dentpipe.teeth.crop import MOLAR_WIDTH, CropTransform
from dentpipe.teeth.result import XrayTeeth

ZOOM = 128 / MOLAR_WIDTH
"""The filter sizes of the paper assume a molar width of 128 pixels."""
BORDER_FRACTION = 0.15
"""The fraction of a tooth's depth excluded along its contour, where the mask includes background."""


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid"))
class FcmPipeline:
    """Each stage has a boolean flag, for ablation."""

    NAME: ClassVar = "fcm-frws"

    reference: Sequence[float]
    """The reference histogram, as intensities in [0, 1] at evenly spaced quantiles."""
    clusters: int = 3
    feature_range: float = 20
    """Features are scaled to [0, feature_range]. A larger range gives less uniform weights."""
    min_contrast: float = Field(0.33, validation_alias=AliasChoices("min_contrast", "least_contrast"))
    """The minimum mean local contrast of a lesion."""
    min_area: int = Field(800, validation_alias=AliasChoices("min_area", "least_area"))
    """In pixels, at a molar width of 128."""
    matching: bool = True
    mean_filter: bool = True
    closing: bool = True
    crowns: bool = True
    weighting: bool = True
    otsu: bool = True
    mdot: bool = True
    selection: bool = True

    def predict_confidence(
        self, radiograph: Radiograph, teeth: XrayTeeth, crop: CropTransform
    ) -> tuple[np.ndarray, dict[str, Any]]:
        crop = replace(crop, scale=crop.scale * ZOOM)
        image = self.preprocess_image(crop.crop_image(radiograph.normalize_intensity()))
        labels = crop.crop_labels(teeth.mask)
        height, depth = compute_position_maps(labels, teeth.teeth)
        region = (
            (height < CROWN_HEIGHT) & (depth > BORDER_FRACTION) if self.crowns else np.ones(image.shape, bool)
        )
        if not region.any():
            return np.zeros(radiograph.pixels.shape, np.float32), {"method": self.NAME}
        features = compute_pixel_features(image, labels, height, depth, region)
        clusters = fit_fuzzy_c_means(features * self.feature_range, self.clusters, weighted=self.weighting)
        caries_index = clusters.centers[:, 0].argmax()

        membership, contrast = np.zeros(image.shape, np.uint8), np.zeros_like(image)
        membership[region], contrast[region] = np.rint(255 * clusters.memberships[caries_index]), features[0]
        threshold = int(threshold_otsu(membership[region]))
        mask = membership > threshold
        if not self.otsu:
            mask[region] = clusters.memberships.argmax(0) == caries_index
        if self.mdot:
            mask = apply_mdot(mask, membership, threshold) & region

        weights = {
            name: round(float(weight), 4) for name, weight in zip(FEATURES, clusters.weights, strict=True)
        }
        details = {
            "method": self.NAME,
            "feature_weights": weights,
            "eliminated_features": [
                name for name, w in zip(FEATURES, clusters.weights, strict=True) if not w
            ],
            "iterations": clusters.iterations,
            "otsu_threshold": threshold,
        }
        confidence = self._filter_regions(mask, contrast)
        shape = radiograph.pixels.shape
        return crop.paste_values(confidence, shape) * (
            crop.paste_values(np.sign(confidence), shape) > 0.5
        ), details

    def preprocess_image(self, image: np.ndarray) -> np.ndarray:
        if self.matching:
            image = match_histogram(image, self.reference)
        if self.mean_filter:
            image = cv2.blur(image, (5, 5))
        if self.closing:
            # The kernel size is even, so the erosion uses the opposite anchor to avoid a shift.
            kernel = np.ones((6, 6), np.uint8)
            image = cv2.erode(cv2.dilate(image, kernel, anchor=(3, 3)), kernel, anchor=(2, 2))
        return image

    def _filter_regions(self, mask: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """Return the mean contrast of regions above the contrast and area limits; 0 elsewhere.

        Clustering alone always produces a caries cluster, even in a healthy dentition.
        """
        confidence = np.zeros_like(contrast)
        for pixels in iter_regions(mask):
            mean = contrast[pixels].mean()
            if not self.selection or (mean >= self.min_contrast and len(pixels[0]) >= self.min_area):
                confidence[pixels] = max(mean, 0.001)
        return confidence


def match_histogram(image: np.ndarray, reference: Sequence[float]) -> np.ndarray:
    """Map each intensity of `image`, in [0, 1], to the same quantile of `reference`."""
    quantized_image = np.rint(image * 4095).astype(np.uint16)
    histogram = np.bincount(quantized_image.ravel())
    ranks = (histogram.cumsum() - histogram / 2) / quantized_image.size
    return np.interp(ranks, np.linspace(0, 1, len(reference)), reference).astype(np.float32)[quantized_image]


def apply_mdot(mask: np.ndarray, membership: np.ndarray, threshold: int) -> np.ndarray:
    """Dilate `mask` by 7x7, keeping pixels whose 8-bit `membership` exceeds `threshold` - 15."""
    dilated_mask = cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8)).view(bool)
    return dilated_mask & (membership > threshold - 15)
