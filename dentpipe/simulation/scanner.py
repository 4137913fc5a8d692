"""CBCT scanner simulation: metal streaks, blur, noise and an intensity scale."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import ndimage

from dentpipe.imaging.resample import blur_volume, resize_volume
from dentpipe.simulation.fields import COARSE_SHAPE, SHAPE, SPACING, sample_noise
from dentpipe.simulation.teeth import Phantom

MIN_METAL_DENSITY = 2.8
"""Higher densities produce streak artifacts."""


@dataclass(frozen=True)
class Scanner:
    blur_mm: float
    sharpening: float
    noise: float
    shading: float
    streaks: float
    saturation_density: float
    soft_tissue_intensity: float
    dentine_above_soft_tissue: float

    @classmethod
    def from_seed(cls, seed: int) -> Scanner:
        """Return the scanner with the parameters that `seed` determines."""
        low, high = [0.12, -0.5, 0.015, 0.02, 0.3, 2.2, -100, 650], [0.42, 0.9, 0.1, 0.09, 1.3, 5, 450, 2000]
        return cls(*np.random.default_rng([seed, 1]).uniform(low, high).tolist())

    def scan_phantom(self, rng: np.random.Generator, phantom: Phantom) -> np.ndarray:
        """Return int16 intensities on the grid of `phantom`."""
        density = phantom.density.copy()
        _add_streaks(rng, density, self.streaks)
        density = blur_volume(density, self.blur_mm / SPACING)
        density += blur_volume(rng.standard_normal(SHAPE, np.float32), 0.55) * (3 * self.noise)
        if self.sharpening > 0:
            density += (density - blur_volume(density, 1.5)) * self.sharpening
        shading = resize_volume(sample_noise(rng, COARSE_SHAPE, 45) * self.shading, SHAPE)
        density += shading * (density + 0.6)
        np.clip(density, phantom.air, self.saturation_density, out=density)
        return (density * self.dentine_above_soft_tissue + self.soft_tissue_intensity).astype(np.int16)


def _add_streaks(rng: np.random.Generator, density: np.ndarray, strength: float) -> None:
    """Add radial streaks, a halo and dark bands between metal objects, in their axial slices."""
    metal_mask = density[::2, ::2] > MIN_METAL_DENSITY
    slice_indices = np.flatnonzero(metal_mask.any((0, 1)))
    if not slice_indices.size:
        return
    components, component_count = ndimage.label(metal_mask[..., slice_indices[0] : slice_indices[-1] + 1])
    plane = np.moveaxis(np.indices(SHAPE[:2]), 0, -1).astype(np.float32) * SPACING
    centers, weights, streak_patterns = [], [], []
    for label, box in enumerate(ndimage.find_objects(components), 1):
        component = components[box] == label
        diameter = np.zeros(slice_indices[-1] + 1 - slice_indices[0], np.float32)
        diameter[box[2]] = np.sqrt(component.sum((0, 1))) * 2 * SPACING
        center = (
            np.array([axis_slice.start + axis_slice.stop for axis_slice in box[:2]], np.float32) * SPACING
        )
        offset = plane - center
        radius = np.linalg.norm(offset, axis=-1)
        rays = np.interp(
            np.arctan2(offset[..., 1], offset[..., 0]),
            np.linspace(0, np.pi, 45),
            rng.normal(size=45),
            period=np.pi,
        )
        streak_patterns.append(0.07 * rays / (1 + radius / 7) - 0.06 * np.exp(-radius / 5))
        weights.append(diameter)
        centers.append(center)
    component_pairs = list(combinations(range(component_count), 2))
    for index in rng.permutation(len(component_pairs))[:40]:
        a, b = component_pairs[index]
        line = centers[b] - centers[a]
        fraction = (plane - centers[a]) @ line / (line @ line + 1)
        distance = np.linalg.norm(plane - centers[a] - fraction[..., None] * line, axis=-1)
        streak_patterns.append(
            -0.08 * np.exp(-((distance / 1.8) ** 2)) * np.where(np.abs(fraction - 0.5) < 0.5, 1, 0.3)
        )
        weights.append(np.minimum(weights[a], weights[b]))
    streaks = np.stack(streak_patterns, -1).astype(np.float32) @ np.stack(weights)
    density[..., slice_indices[0] : slice_indices[-1] + 1] += np.tanh(streaks * strength)
