"""Simulated panoramic X-ray of a phantom."""

from dataclasses import dataclass

import cv2
import numpy as np

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.simulation.dentition import Dentition
from dentpipe.simulation.fields import AFFINE, SPACING
from dentpipe.simulation.teeth import Phantom
from dentpipe.teeth.fdi import PRIMARY_OFFSET

PIXEL_MM = 0.1
HALF_LENGTH_MM = 92


@dataclass(frozen=True, eq=False)
class SimulatedPanoramic:
    scan: Radiograph
    teeth: np.ndarray
    """uint8 permanent and primary FDI numbers; FIRST_UNNUMBERED and above for supernumerary teeth."""
    caries: np.ndarray


def project_panoramic(rng: np.random.Generator, phantom: Phantom, dentition: Dentition) -> SimulatedPanoramic:
    """Integrate the density along the arch normals, with horizontal blur outside the focal trough."""
    s, t = np.arange(-HALF_LENGTH_MM, HALF_LENGTH_MM, SPACING), np.arange(-16, 16, SPACING)
    trough = -3 * np.exp(-((s / 25) ** 2))
    rays = (dentition.arch.to_xy(s[:, None], t + trough[:, None]) - AFFINE[:2, 3]) / SPACING
    x, y = np.clip(rays.round().astype(int), 0, np.array(phantom.density.shape[:2]) - 1).transpose(2, 0, 1)
    curvature = rng.uniform(2, 9) * ((s / 60) ** 2 - 0.4)
    step = PIXEL_MM / SPACING
    columns, rows = np.meshgrid(np.arange(0, len(s), step), np.arange(0, phantom.density.shape[2], step))
    heights = rows[::-1] - np.interp(columns, np.arange(len(s)), curvature) / SPACING

    def resample_projection(sums: np.ndarray) -> np.ndarray:
        remap_grids = heights.astype(np.float32), columns.astype(np.float32)
        return cv2.remap(
            sums.astype(np.float32) * SPACING, *remap_grids, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )

    density = np.maximum(phantom.density[x, y], -0.25)
    is_in_trough = np.abs(t) < 10
    attenuation = resample_projection(
        density[:, is_in_trough].sum(1) + cv2.GaussianBlur(density[:, ~is_in_trough].sum(1), (1, 15), 3)
    )
    attenuation += 0.6 * (attenuation - cv2.GaussianBlur(attenuation, (0, 0), 12))
    image = 1 - np.exp(-np.maximum(attenuation + rng.uniform(4, 7), 0) / rng.uniform(11, 17))
    image = image ** rng.uniform(1, 1.4) + 0.04 * cv2.GaussianBlur(
        rng.standard_normal(image.shape), (0, 0), 0.9
    )

    labels = phantom.labels[x, y]
    primary_numbers = {
        tooth.label: tooth.fdi + PRIMARY_OFFSET for tooth in dentition.teeth if tooth.is_primary
    }
    teeth, max_thickness = np.zeros(image.shape, np.uint8), np.full(image.shape, 0.7, np.float32)
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1:
        thickness = resample_projection((labels == label).sum(1))
        teeth[thickness > max_thickness] = primary_numbers.get(label, label)
        max_thickness = np.maximum(max_thickness, thickness)
    scan = Radiograph((np.clip(image, 0, 1) * 255).astype(np.uint8), (PIXEL_MM, PIXEL_MM), mirrored=False)
    return SimulatedPanoramic(scan, teeth, resample_projection(phantom.caries[x, y].sum(1)) > 1.5)
