"""Random training samples for the two 3D networks."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from dentpipe.imaging.resample import blur_volume, build_centered_affine, build_grid_affine, resample_volume
from dentpipe.imaging.volume import Volume, transform_points
from dentpipe.simulation.fields import sample_noise
from dentpipe.tasks.cbct_teeth.coarse import COARSE_SPACING, SEARCH_SPACING, Channel
from dentpipe.tasks.cbct_teeth.roi import ROI_SHAPE, Roi
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase, LabelledTooth
from dentpipe.teeth.fdi import PERMANENT_NUMBERS, Jaw, mirror_fdi
from dentpipe.teeth.intensity import clip_intensity

PATCH_SHAPE = (64, 64, 64)
MOUTH_RADII = np.array([35, 35, 25])
FLIP_Z, FLIP_Y = np.diag([1, 1, -1]), np.diag([1, -1, 1])
MISORIENTATIONS = [turn for turn in Rotation.create_group("O").as_matrix() if np.trace(turn) < 2.5]
MISORIENTATIONS += 20 * [FLIP_Z, FLIP_Y]
"""The two flips are oversampled: they are the most frequent errors and the hardest to detect."""


def sample_coarse_patch(case: CbctCase, rng: np.random.Generator) -> list[np.ndarray]:
    """Return a patch (1, ...), its targets (channel, ...) and the per-voxel loss weights."""
    is_search = rng.random() < 0.35
    is_misoriented = is_search and bool(case.teeth) and rng.random() < 0.4
    is_flipped = rng.random() < 0.5
    rotation = Rotation.from_rotvec(rng.normal(0, 0.2 if is_search else [0.12, 0.1, 0.16], 3)).as_matrix()
    if is_misoriented:
        rotation = rotation @ MISORIENTATIONS[rng.integers(len(MISORIENTATIONS))]
    spacing = (SEARCH_SPACING if is_search else COARSE_SPACING) * np.exp(
        rng.normal(0, 0.06) + rng.normal(0, 0.04, 3)
    )
    is_large_scan = np.prod(case.scan.voxels.shape * case.scan.spacing) > 120**3
    if not is_misoriented and rng.random() < (0.55 if is_large_scan else 0.1):
        center = case.scan.to_patient(rng.uniform(0.1, 0.9, 3) * case.scan.voxels.shape)
    else:
        anchor = case.teeth[rng.integers(len(case.teeth))].center if case.teeth else case.center
        center = 0.75 * anchor + 0.25 * case.center + rng.normal(0, 8, 3)
    affine = build_centered_affine(center, rotation * spacing * [-1 if is_flipped else 1, 1, 1], PATCH_SHAPE)

    image = case.normalizer.resample_normalized(case.coarse_scan, affine, PATCH_SHAPE).voxels
    image = _augment_volume(image, rng, gain=0.25 if is_search else 0.13, blur_voxels=0.7)
    targets = np.zeros((len(Channel), *PATCH_SHAPE), np.float32)
    for channel, occupancy in enumerate(case.coarse_targets):
        targets[channel] = resample_volume(occupancy, affine, PATCH_SHAPE).voxels
    teeth = targets[Channel.UPPER] + targets[Channel.LOWER]
    left = np.clip(targets[Channel.LEFT] / (teeth + 1e-3), 0, 1)
    targets[Channel.LEFT], targets[Channel.MISORIENTED] = 1 - left if is_flipped else left, is_misoriented
    to_mouth = build_grid_affine(-case.center / MOUTH_RADII, 1 / MOUTH_RADII) @ affine
    targets[Channel.MOUTH] = np.clip(
        2.5 - 2 * sum(_evaluate_affine_row(row, PATCH_SHAPE) ** 2 for row in to_mouth[:3]), 0, 1
    )
    if rng.random() < 0.35:
        is_visible = _truncate_field_of_view(image, rng, plane_count=int(rng.integers(1, 4)))
        targets[[Channel.UPPER, Channel.LOWER, Channel.CORE, Channel.MOUTH]] *= is_visible
        teeth *= is_visible
    weights = np.ones_like(targets)
    weights[Channel.LEFT] = weights[Channel.MISORIENTED] = teeth > 0.3
    weights[[Channel.UPPER, Channel.LOWER, Channel.LEFT]] *= not is_misoriented
    return [clip_intensity(image)[None], targets, weights]


def list_ground_truth_rois(case: CbctCase) -> list[tuple[Roi, LabelledTooth | None]]:
    """Return the ROI of each tooth, and a negative ROI where its contralateral tooth is missing."""
    regions: list[tuple[Roi, LabelledTooth | None]] = []
    labels = {tooth.label for tooth in case.teeth}
    for jaw in Jaw:
        for tooth in case.list_jaw_teeth(jaw):
            trough, points = case.troughs[jaw], tooth.points
            roi = Roi(trough, trough.project_points(points), trough.compute_mean_depth(points[::20]))
            if roi.panorama_mask.sum() < 40:
                continue
            regions.append((roi, tooth))
            if tooth.label in PERMANENT_NUMBERS and mirror_fdi(tooth.label) not in labels:
                negative_roi = replace(roi, panorama_mask=roi.panorama_mask[:, ::-1])
                center = transform_points(negative_roi.affine, np.array(ROI_SHAPE) / 2)
                if min(np.linalg.norm(other_tooth.center - center) for other_tooth in case.teeth) > 7:
                    regions.append((negative_roi, None))
    return regions


def sample_roi_patch(
    case: CbctCase, roi: Roi, tooth: LabelledTooth | None, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the input (3, ...) and target (1, ...) for `roi`, perturbed to simulate detection error."""
    roi = Roi(roi.trough, _perturb_mask(roi.panorama_mask, rng), roi.depth + rng.normal(0, 1.1))
    rotation = Rotation.from_rotvec(rng.normal(0, [0.13, 0.08, 0.12])).as_matrix()
    axis_steps = rotation * np.exp(rng.normal(0, 0.05, 3)) * [rng.choice([-1, 1]), 1, 1]
    view_affine = build_centered_affine(np.array(ROI_SHAPE) / 2 + rng.normal(0, 1, 3), axis_steps, ROI_SHAPE)
    affine = roi.affine @ view_affine

    image = _augment_volume(
        case.normalizer.resample_normalized(case.scan, affine, ROI_SHAPE).voxels,
        rng,
        gain=0.1,
        blur_voxels=1.3,
    )
    # The tight region is a subset of the loose one, so their sum encodes both in one resampling.
    region_sum = resample_volume(
        Volume(roi.compute_region_masks().sum(0), roi.affine), affine, ROI_SHAPE
    ).voxels
    regions = np.stack([region_sum > 0.5, region_sum > 1.5]).astype(np.float32)
    if rng.random() < 0.12:
        regions[rng.integers(2)] = 0  # Channel dropout; the ablation benchmark uses each region alone.
    target = resample_volume(tooth.mask, affine, ROI_SHAPE).voxels if tooth else np.zeros_like(image)
    if rng.random() < 0.1:
        target *= _truncate_field_of_view(image, rng, plane_count=1)
    return [np.concatenate([clip_intensity(image)[None], regions]), np.clip(2 * target - 0.5, 0, 1)[None]]


def _perturb_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    center = np.array([x + width / 2, y + height / 2])
    linear_map = np.eye(2) + rng.normal(0, [[0.08, 0.03], [0.03, 0.06]])
    matrix = np.column_stack([linear_map, center - linear_map @ center + rng.normal(0, [0.7, 1.2])])
    blurred_mask = cv2.GaussianBlur(
        cv2.warpAffine(mask.astype(np.float32), matrix, mask.shape[::-1]), (0, 0), 1.3
    )
    threshold = rng.uniform(0.4, 0.7) + 0.15 * cv2.resize(rng.normal(size=(12, 40)), mask.shape[::-1])
    perturbed_mask = blurred_mask > np.clip(threshold, 0.1, 0.95)
    return perturbed_mask if perturbed_mask.any() else mask


def _augment_volume(
    image: np.ndarray, rng: np.random.Generator, *, gain: float, blur_voxels: float
) -> np.ndarray:
    """Randomize sharpness, noise, bias field and intensity response."""
    if rng.random() < 0.55:
        blurred_image = blur_volume(image, rng.uniform(0.4, blur_voxels))
        image = (
            blurred_image if rng.random() < 0.75 else image + rng.uniform(0.3, 1.5) * (image - blurred_image)
        )
    if rng.random() < 0.5:
        image += sample_noise(rng, image.shape, rng.uniform(1.2, 2.5)) * rng.uniform(0, 0.1)
    image += (image + 0.5) * sample_noise(rng, image.shape, 30) * rng.uniform(0, 0.08)
    knots = np.array([-1, 0, 0.5, 1, 1.6, 3]) + rng.normal(0, [0.2, 0.06, 0.06, 0, 0.15, 0.4])
    lookup_table = np.interp(np.linspace(-1, 3, 1024), [-1, 0, 0.5, 1, 1.6, 3], knots) * np.exp(
        rng.normal(0, gain)
    )
    return lookup_table.astype(np.float32)[np.clip((image + 1) * 255.75 + 0.5, 0, 1023).astype(np.int16)]


def _truncate_field_of_view(image: np.ndarray, rng: np.random.Generator, plane_count: int) -> np.ndarray:
    """Truncate `image` in place at `plane_count` random planes; return the mask of retained voxels."""
    is_visible = np.ones(image.shape, bool)
    for _ in range(plane_count):
        azimuth = rng.uniform(0, 2 * np.pi)
        is_vertical = rng.random() < 0.5
        normal = np.array(
            [np.cos(azimuth), np.sin(azimuth), 0] if is_vertical else [0, 0, rng.choice([-1, 1])]
        )
        normal = normal + rng.normal(0, 0.12, 3)
        offset = normal @ image.shape / 2 + rng.uniform(2, 26)
        distance = _evaluate_affine_row(np.append(normal, -offset), image.shape)
        image[distance > 0] = -1 if is_vertical and rng.random() < 0.6 else 0
        image[distance > rng.uniform(2, 20)] = 0
        is_visible &= distance <= 0
    return is_visible


def _evaluate_affine_row(row: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Evaluate one row of an affine at every index of a grid of `shape`."""
    i, j, k = np.indices(shape, np.float32, sparse=True)
    a, b, c, d = row.tolist()
    return a * i + b * j + d + c * k
