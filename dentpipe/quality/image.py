"""Image quality measures, computed around the teeth only."""

from collections.abc import Iterator

import cv2
import numpy as np

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.resample import crop_volume, get_bounding_slices
from dentpipe.imaging.volume import Volume
from dentpipe.teeth.crop import MOLAR_WIDTH, CropTransform
from dentpipe.teeth.intensity import IntensityNormalizer, estimate_normalizer
from dentpipe.teeth.result import CbctTeeth, XrayTeeth

PIXEL_MM = 0.35
"""Every image is resampled to this spacing before its texture is measured."""
MOLAR_MM = 11
"""The molar width that gives the scale of an X-ray, because few files have a reliable pixel spacing."""
FINE_SIGMA, COARSE_SIGMA = 0.8, 2.4
PLANE_COUNT = 7

Plane = tuple[np.ndarray, np.ndarray]
"""float32 intensities and the boolean tooth mask."""


def measure_cbct(scan: Volume, teeth: CbctTeeth) -> dict[str, float]:
    """Measure `PLANE_COUNT` planes per axis. Sharpness is the minimum over axes, to detect motion blur."""
    measures = {"spacing_mm": float(scan.spacing.max())}
    initial_normalizer = estimate_normalizer(scan)
    if not teeth.teeth or initial_normalizer is None:
        return measures
    centers = np.array([tooth.centroid_mm for tooth in teeth.teeth])
    box = get_bounding_slices(scan, np.concatenate([centers - 10, centers + 10]))
    stacks = [
        list(_sample_planes(crop_volume(scan, box), teeth.mask.voxels[box] > 0, axis)) for axis in range(3)
    ]
    tooth_values = np.concatenate([values[mask] for stack in stacks for values, mask in stack])
    if not tooth_values.size:
        return measures
    normalizer = initial_normalizer.calibrate_dentine(initial_normalizer.normalize_values(tooth_values))
    textures = [
        _measure_texture(stack, normalizer) for stack in stacks if any(mask.any() for _, mask in stack)
    ]
    measures |= {name: float(np.mean([texture[name] for texture in textures])) for name in textures[0]}
    measures["sharpness"] = min(texture["sharpness"] for texture in textures)
    return measures | {"tooth_grey": normalizer.dentine, "soft_grey": normalizer.soft_tissue}


def measure_xray(scan: Radiograph, teeth: XrayTeeth) -> dict[str, float]:
    if not teeth.teeth:
        return {}
    crop = CropTransform.from_teeth(teeth)
    spacing_mm = crop.scale * MOLAR_MM / MOLAR_WIDTH
    crop = CropTransform(crop.window, spacing_mm / PIXEL_MM)
    values, mask = crop.crop_image(scan.pixels), crop.crop_labels(teeth.mask) > 0
    if not mask.any():
        return {"spacing_mm": spacing_mm}
    background, foreground = float(np.percentile(values, 5)), float(np.median(values[mask]))
    max_value = 2 ** max(int(scan.pixels.max()).bit_length(), 8) - 1
    texture = _measure_texture(
        [(values, mask)], IntensityNormalizer(background, max(foreground, background + 1))
    )
    return texture | {
        "spacing_mm": spacing_mm,
        "tooth_grey": foreground / max_value,
        "soft_grey": background / max_value,
    }


def _sample_planes(volume: Volume, teeth: np.ndarray, axis: int) -> Iterator[Plane]:
    extent = np.delete(volume.spacing * volume.voxels.shape, axis)
    size = np.maximum(extent / PIXEL_MM, 1).round().astype(int)[::-1].tolist()
    interpolation = cv2.INTER_AREA if volume.spacing.max() < PIXEL_MM else cv2.INTER_CUBIC
    for index in np.linspace(0, teeth.shape[axis] - 1, PLANE_COUNT + 2)[1:-1].astype(int):
        values, mask = (np.moveaxis(array, axis, 0)[index] for array in (volume.voxels, teeth))
        yield (
            cv2.resize(values.astype(np.float32), size, interpolation=interpolation),
            cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0,
        )


def _measure_texture(planes: list[Plane], normalizer: IntensityNormalizer) -> dict[str, float]:
    """Sharpness is the gradient ratio between `FINE_SIGMA` and `COARSE_SIGMA` at the strongest edges."""
    feature_maps = [
        _compute_feature_maps(normalizer.normalize_values(values), mask) for values, mask in planes
    ]
    values, mask, dilated_mask, residual, fine_response, coarse_response = np.concatenate(
        feature_maps, axis=1
    )
    mask, dilated_mask = mask > 0, dilated_mask > 0
    edges = dilated_mask & (coarse_response >= np.percentile(coarse_response[dilated_mask], 90))
    background_values = values[dilated_mask & ~mask]
    return {
        "sharpness": float(fine_response[edges].mean() / max(coarse_response[edges].mean(), 1e-6)),
        "noise": float(1.48 * np.median(np.abs(residual[dilated_mask]))),
        "contrast": float(1 - np.median(background_values)) if background_values.size else 0.0,
        "tooth_range": float(np.percentile(values[mask], 75) - np.percentile(values[mask], 25)),
    }


def _compute_feature_maps(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    dilated_mask = cv2.dilate(mask.astype(np.uint8), np.ones((17, 17), np.uint8))
    clipped_values = values.clip(-0.6, 1.6)
    fine_response, coarse_response = (
        cv2.GaussianBlur(clipped_values, (0, 0), sigma) for sigma in (FINE_SIGMA, COARSE_SIGMA)
    )
    # The separable second difference cancels edges and ramps and preserves the variance of white noise.
    second_difference = np.array([1, -2, 1]) / np.sqrt(6)
    residual = cv2.sepFilter2D(values, -1, second_difference, second_difference)
    return np.stack(
        [
            values,
            mask,
            dilated_mask,
            residual,
            _compute_gradient(fine_response),
            _compute_gradient(coarse_response),
        ]
    ).reshape(6, -1)


def _compute_gradient(image: np.ndarray) -> np.ndarray:
    return np.hypot(cv2.Sobel(image, -1, 1, 0, ksize=1), cv2.Sobel(image, -1, 0, 1, ksize=1))
