"""Localization of the dentition and separation of the jaws with a coarse 3D network.

The paper separates the jaws as connected components, which requires a bite block. The network also handles
teeth in occlusion and whole-head scans.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.morphology import remove_small_objects

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.resample import (
    build_centered_affine,
    build_grid_affine,
    downsample_volume,
    get_grid_corners,
)
from dentpipe.imaging.volume import Volume, transform_points
from dentpipe.networks.runtime import run_inference
from dentpipe.networks.unet import UNet
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.intensity import IntensityNormalizer, clip_intensity, estimate_normalizer

SEARCH_SPACING = 1.3
SEARCH_SLAB = 160
"""Slices per forward pass; limits the memory use on a long CT."""
COARSE_SPACING = 0.8
DENTITION_SHAPE = (128, 128, 96)
MIN_COMPONENT_MM3 = 40
TOOTH_VOXEL_WEIGHT = 30
"""The weight of a tooth voxel in the mouth score; other voxels have weight 1."""
MIN_MOUTH_SCORE = 0.4
"""An edentulous mouth scores about 0.65, and other anatomy at most 0.3."""
MAX_MISORIENTED_PROBABILITY = 0.45


class Channel(IntEnum):
    UPPER = 0
    LOWER = 1
    CORE = 2
    """The eroded tooth mask; cores of adjacent teeth are disconnected."""
    LEFT = 3
    """For tooth voxels: the tooth is on the patient's left."""
    MOUTH = 4
    MISORIENTED = 5
    """For tooth voxels: the anatomy contradicts the orientation of the affine."""


class CoarseSegmenter(UNet):
    def __init__(self) -> None:
        super().__init__(3, 1, len(Channel), (32, 48, 96, 128))


@dataclass(frozen=True, eq=False)
class CoarseSegmentation:
    probabilities: np.ndarray
    """(channel, x, y, z) probabilities."""
    affine: np.ndarray
    normalizer: IntensityNormalizer

    def get_channel(self, channel: Channel) -> Volume:
        return Volume(self.probabilities[channel], self.affine)

    def get_jaw_channel(self, jaw: Jaw) -> Volume:
        return self.get_channel(Channel[jaw.name])

    def get_tooth_points(self, jaw: Jaw) -> np.ndarray:
        """Return the (n, 3) LPS coordinates of the voxels of `jaw` with probability > 0.5, in C order."""
        return transform_points(self.affine, np.argwhere(self.get_jaw_channel(jaw).voxels > 0.5))

    @property
    def frame(self) -> np.ndarray:
        """The rigid 4x4 affine from millimetres along the grid axes to LPS."""
        center = transform_points(self.affine, (np.array(self.probabilities.shape[1:]) - 1) / 2)
        return build_grid_affine(center, self.affine[:3, :3] / COARSE_SPACING)


def segment_dentition(
    segmenter: CoarseSegmenter, scan: Volume, *, trust_orientation: bool = False
) -> CoarseSegmentation:
    """Segment the full scan at `SEARCH_SPACING`, then the aligned dentition at `COARSE_SPACING`."""
    scan = downsample_volume(scan, COARSE_SPACING)
    normalizer = estimate_normalizer(scan)
    if normalizer is None:
        raise UnusableScanError("The volume has constant intensity.", "Export the scan again.")
    extent = get_grid_corners(scan.affine, scan.voxels.shape)
    shape = tuple(16 * np.ceil((np.ptp(extent, axis=0) / SEARCH_SPACING + 8) / 16).astype(int))
    full_affine = build_centered_affine(extent.mean(0), np.eye(3) * SEARCH_SPACING, shape)
    search_result = _run_coarse_model(segmenter, scan, normalizer, full_affine, shape)
    affine = _find_dentition(search_result) @ build_centered_affine(
        np.zeros(3), np.eye(3) * COARSE_SPACING, DENTITION_SHAPE
    )
    coarse_result = _run_coarse_model(segmenter, scan, search_result.normalizer, affine, DENTITION_SHAPE)
    if _compute_mouth_score(coarse_result).voxels.max() < MIN_MOUTH_SCORE:
        raise UnusableScanError("The volume contains neither teeth nor jaws.", "Provide a scan of the jaws.")
    if not trust_orientation:
        _check_orientation(search_result)
    return coarse_result


def _find_dentition(search: CoarseSegmentation) -> np.ndarray:
    """Return the occlusal frame of the teeth within 60 mm of the mouth, or the mouth's frame if none."""
    scores = _compute_mouth_score(search)
    center = scores.to_patient(np.array(np.unravel_index(scores.voxels.argmax(), scores.voxels.shape)))
    jaw_points = [
        points[np.linalg.norm(points - center, axis=1) < 60] for points in map(search.get_tooth_points, Jaw)
    ]
    return fit_occlusal_frame(jaw_points) if any(map(len, jaw_points)) else build_grid_affine(center, 1)


def _compute_mouth_score(segmentation: CoarseSegmentation) -> Volume:
    """Return the smoothed, tooth-weighted mouth probability on a 4 mm grid."""
    scores = segmentation.probabilities[Channel.MOUTH] ** 2 * np.where(
        _threshold_teeth(segmentation.probabilities), TOOTH_VOXEL_WEIGHT, 1
    )
    coarse_scores = downsample_volume(Volume(scores, segmentation.affine), 4)
    return Volume(ndimage.gaussian_filter(coarse_scores.voxels, 4, mode="constant"), coarse_scores.affine)


def fit_occlusal_frame(jaws: list[np.ndarray]) -> np.ndarray:
    """Return a rigid affine centered on the teeth, with its z axis normal to the occlusal plane.

    `jaws` holds the (n, 3) tooth coordinates of each jaw. Ridge regularization keeps the plane near
    horizontal when there are few teeth.
    """
    jaws = [points for points in jaws if len(points)]
    centered_points = np.concatenate([points - points.mean(0) for points in jaws])
    covariance = centered_points.T @ centered_points / len(centered_points)
    slope = np.linalg.solve(covariance[:2, :2] + 35 * np.eye(2), covariance[:2, 2])
    rotation = Rotation.align_vectors([*-slope, 1], [0, 0, 1])[0].as_matrix()
    aligned_points = np.concatenate(jaws) @ rotation
    return build_grid_affine(rotation @ np.percentile(aligned_points, [0.5, 99.5], axis=0).mean(0), rotation)


def _run_coarse_model(
    segmenter: CoarseSegmenter,
    scan: Volume,
    normalizer: IntensityNormalizer,
    affine: np.ndarray,
    shape: tuple[int, ...],
) -> CoarseSegmentation:
    """Segment `scan` on one grid, and calibrate `normalizer` on the predicted tooth voxels."""
    image = normalizer.resample_normalized(scan, affine, shape).voxels
    slabs = np.split(clip_intensity(image), range(SEARCH_SLAB, shape[2], SEARCH_SLAB), axis=2)
    probabilities = np.concatenate(
        [run_inference(segmenter, slab[None, None])[0].sigmoid_().numpy() for slab in slabs], axis=3
    )
    tooth_mask = _threshold_teeth(probabilities)
    teeth = remove_small_objects(tooth_mask, max_size=int(MIN_COMPONENT_MM3 / abs(np.linalg.det(affine))))
    probabilities[: Channel.LEFT, tooth_mask & ~teeth] = 0
    return CoarseSegmentation(
        probabilities, affine, normalizer.calibrate_dentine(image[teeth]) if teeth.any() else normalizer
    )


def _threshold_teeth(probabilities: np.ndarray) -> np.ndarray:
    return np.maximum(probabilities[Channel.UPPER], probabilities[Channel.LOWER]) > 0.5


def _check_orientation(search: CoarseSegmentation) -> None:
    misorientation_scores = search.probabilities[Channel.MISORIENTED][
        search.probabilities[Channel.CORE] > 0.5
    ]
    if (
        misorientation_scores.size * SEARCH_SPACING**3 > 800
        and misorientation_scores.mean() > MAX_MISORIENTED_PROBABILITY
    ):
        raise UnusableScanError(
            "The anatomy contradicts the volume's orientation: the head is upside down or rotated.",
            "Export it again with the correct patient position, or set its `orientation` in the manifest.",
        )
