"""Step 1: panorama reconstruction of each jaw by summation along the normals of its arch."""

from dataclasses import astuple, dataclass
from pathlib import Path

import cv2
import numpy as np

from dentpipe.imaging.resample import crop_volume, downsample_volume, get_bounding_slices, sample_lines
from dentpipe.imaging.volume import Volume
from dentpipe.tasks.cbct_teeth.coarse import Channel, CoarseSegmentation
from dentpipe.teeth.arch import Arch
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.intensity import IntensityNormalizer
from dentpipe.teeth.trough import PANORAMA_SIZE, PIXEL_MM, RAY_DEPTHS_MM, Trough, fit_troughs

BONE_WEIGHT = 0.16
"""The projection weight of voxels outside the teeth of the jaw."""


@dataclass(frozen=True, eq=False)
class Panoramas:
    segmentation: CoarseSegmentation
    troughs: dict[Jaw, Trough]
    images: dict[Jaw, np.ndarray]
    """At twice `PANORAMA_SIZE`."""

    def get_padded_image(self, jaw: Jaw) -> np.ndarray:
        """Return a 320x640 uint8 image at 0.25 mm per pixel, padded with black to exclude the face."""
        return np.pad(self.images[jaw], ((64, 64), (0, 0)))

    def build_network_input(self, jaw: Jaw) -> np.ndarray:
        """Return the (3, 96, 320) input of the 2D networks: intensity, tooth thickness, core thickness."""
        teeth = self.sample_teeth_along_rays(jaw)
        cores = _sample_along_rays(self.segmentation.get_channel(Channel.CORE), self.troughs[jaw]) * teeth
        image = cv2.resize(self.images[jaw], PANORAMA_SIZE, interpolation=cv2.INTER_AREA) / np.float32(255)
        return np.stack([image, np.tanh(teeth.sum(1).T / 12), np.tanh(cores.sum(1).T / 8)])

    def sample_teeth_along_rays(self, jaw: Jaw) -> np.ndarray:
        """Return the tooth probabilities of `jaw`, indexed by (column, depth, row)."""
        return _sample_along_rays(self.segmentation.get_jaw_channel(jaw), self.troughs[jaw])

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                chances=(self.segmentation.probabilities * 255).round().astype(np.uint8),
                affine=self.segmentation.affine,
                grey=astuple(self.segmentation.normalizer),
                troughs=[[t.level, *astuple(t.arch)] for t in self.troughs.values()],
                pictures=list(self.images.values()),
            )

    @classmethod
    def load(cls, path: Path) -> Panoramas:
        with np.load(path) as archive:
            segmentation = CoarseSegmentation(
                archive["chances"] / np.float32(255),
                archive["affine"],
                IntensityNormalizer(*archive["grey"].tolist()),
            )
            rows = zip(Jaw, archive["troughs"].tolist(), strict=True)
            troughs = {
                jaw: Trough(jaw, segmentation.frame, Arch(*arch), level) for jaw, (level, *arch) in rows
            }
            return cls(segmentation, troughs, dict(zip(Jaw, archive["pictures"], strict=True)))


def reconstruct_panoramas(scan: Volume, coarse: CoarseSegmentation) -> Panoramas:
    # Keep only the channels used downstream, quantized as in `save`, so that a round trip is lossless.
    probabilities = coarse.probabilities[: Channel.LEFT + 1].copy()
    probabilities[Channel.LEFT] *= probabilities[: Channel.CORE].max(0) > 0.5
    coarse = CoarseSegmentation(
        (probabilities * 255).round() / np.float32(255), coarse.affine, coarse.normalizer
    )
    left = {jaw: coarse.probabilities[Channel.LEFT][coarse.get_jaw_channel(jaw).voxels > 0.5] for jaw in Jaw}
    troughs = fit_troughs(coarse.frame, {jaw: coarse.get_tooth_points(jaw) for jaw in Jaw}, left)
    return Panoramas(coarse, troughs, {jaw: _project_jaw(scan, coarse, troughs[jaw]) for jaw in Jaw})


def _compute_rays(trough: Trough, zoom: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ray points of the middle row (column, depth, 3) and the offset of each row (row, 3)."""
    x, y = ((np.arange(size * zoom) + 0.5) / zoom for size in PANORAMA_SIZE)
    s, z = trough.from_pixels(x, y)
    return trough.to_patient(s[:, None], RAY_DEPTHS_MM, trough.level), np.outer(
        z - trough.level, trough.frame[:3, 2]
    )


def _sample_along_rays(volume: Volume, trough: Trough) -> np.ndarray:
    return sample_lines(volume, *_compute_rays(trough, 1))


def _project_jaw(scan: Volume, coarse: CoarseSegmentation, trough: Trough) -> np.ndarray:
    starts, offsets = _compute_rays(trough, 2)
    cropped_scan = crop_volume(
        scan, get_bounding_slices(scan, (starts[:, [0, -1], None] + offsets[[0, -1]]).reshape(-1, 3))
    )
    if not cropped_scan.voxels.size:
        return np.zeros((len(offsets), len(starts)), np.uint8)
    values = sample_lines(
        downsample_volume(cropped_scan, PIXEL_MM), starts, offsets, fill=coarse.normalizer.soft_tissue
    )
    values = np.clip(coarse.normalizer.normalize_values(values), 0, 2)
    teeth = _sample_along_rays(coarse.get_jaw_channel(trough.jaw), trough).transpose(0, 2, 1)
    weight = BONE_WEIGHT + (1 - BONE_WEIGHT) * cv2.resize(teeth, None, fx=2, fy=2)
    weighted_sums = np.einsum("sdz,szd->zs", values, weight)
    return (255 * np.tanh(weighted_sums / 13)).astype(np.uint8)
