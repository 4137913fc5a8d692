"""Scanner-independent intensity normalization: soft tissue maps to 0 and dentine to about 1."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from dentpipe.imaging.resample import resample_volume
from dentpipe.imaging.volume import Volume

MIN_INTENSITY, MAX_INTENSITY = -0.6, 2.5
"""Network inputs are clipped to this range, because scanners differ most in air and metal."""


@dataclass(frozen=True)
class IntensityNormalizer:
    soft_tissue: float
    dentine: float

    def resample_normalized(self, scan: Volume, affine: np.ndarray, shape: tuple[int, ...]) -> Volume:
        """Resample `scan` to the grid (`affine`, `shape`), padded with soft tissue, and normalize it."""
        values = resample_volume(scan, affine, shape, fill=self.soft_tissue).voxels
        return Volume(self.normalize_values(values), affine)

    def calibrate_dentine(self, tooth_values: np.ndarray) -> IntensityNormalizer:
        """Return a normalizer that maps the median of the normalized `tooth_values` to 1."""
        gain = max(float(np.median(tooth_values)), 0.2)
        return IntensityNormalizer(
            self.soft_tissue, self.soft_tissue + gain * (self.dentine - self.soft_tissue)
        )

    def normalize_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.soft_tissue) / (self.dentine - self.soft_tissue)


def clip_intensity(values: np.ndarray) -> np.ndarray:
    return np.clip(values, MIN_INTENSITY, MAX_INTENSITY)


def estimate_normalizer(scan: Volume) -> IntensityNormalizer | None:
    """Estimate a normalizer from the histogram, using dense bone for dentine; None if `scan` is constant.

    Soft tissue is sampled around the brightest voxels. Unlike three-class Otsu thresholding, this works
    without air in the field of view and with padding values below air.
    """
    strides = np.maximum(np.round(2 / scan.spacing), 1).astype(int)
    values = scan.voxels[tuple(slice(None, None, step) for step in strides)].astype(np.float32)
    bright_mask = (values > np.percentile(values, 97.5)) | (values == values.max())  # Teeth can saturate.
    surrounding_values = values[ndimage.maximum_filter(bright_mask, 7) & ~bright_mask]
    if not surrounding_values.size:
        return None
    soft_tissue = float(np.percentile(surrounding_values, 40))
    tissue_values = values[values > soft_tissue]
    tissue_values = tissue_values[tissue_values <= np.percentile(tissue_values, 99)]
    hard_tissue = tissue_values[tissue_values >= threshold_otsu(tissue_values)]
    return IntensityNormalizer(soft_tissue, float(np.percentile(hard_tissue, 75)))
