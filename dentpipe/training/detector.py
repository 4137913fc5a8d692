"""Training of the grid detector: augmentation, targets and loss."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dentpipe.teeth.detector import (
    CELL_SIZE,
    CONFIDENCE,
    NUMBER,
    PRIMARY,
    TYPE,
    TYPE_INDEX,
    Detector,
    compute_cell_centers,
    decode_boxes,
)
from dentpipe.teeth.fdi import PERMANENT_NUMBERS, is_primary, to_permanent
from dentpipe.training.annotations import AnnotatedImage
from dentpipe.training.augmentation import augment_intensity
from dentpipe.training.loop import Schedule, collate_batch, fit_network
from dentpipe.training.sample_cache import SampleCache

MIN_VISIBLE_FRACTION = 0.25
"""A tooth with a smaller visible fraction of its area is background."""
NO_NUMBER = -1


def train_detector(
    detector: Detector,
    sample_view: Callable[[np.random.Generator], AnnotatedImage],
    schedule: Schedule,
    checkpoint: Path,
    *,
    batch_size: int = 8,
    cache: SampleCache | None = None,
) -> None:
    """Train `detector` in place. `sample_view` returns augmented images of a fixed size."""

    def sample_batch(rng: np.random.Generator) -> Sequence[torch.Tensor]:
        return collate_batch(
            (view.image, *build_grid_targets(view)) for view in (sample_view(rng) for _ in range(batch_size))
        )

    fit_network(detector, sample_batch, compute_detection_loss, schedule, checkpoint, cache)


def copy_pretrained_weights(network: nn.Module, source: nn.Module) -> None:
    """Copy the weights of a one-channel `source`, averaging its first layer over the input channels."""
    state_dict = source.state_dict()
    first_name, kernel = next(iter(network.state_dict().items()))
    state_dict[first_name] = state_dict[first_name].expand_as(kernel) / kernel.shape[1]
    for name, tensor in network.state_dict().items():
        tensor.copy_(
            state_dict[name][tuple(map(slice, tensor.shape))]
        )  # Surplus output channels are dropped.


def sample_augmented_view(
    case: AnnotatedImage,
    size: tuple[int, int],
    rng: np.random.Generator,
    *,
    zoom: float = 1.0,
    center: np.ndarray | None = None,
    strength: float = 1.0,
) -> AnnotatedImage:
    """Return a crop of `size` (width, height) with random flip, affine, warp and intensity.

    `center` defaults to the jittered center of the teeth. `strength` scales the geometric augmentation.
    """
    extent = np.array(case.image.shape[:0:-1])
    if center is None:
        boxes = case.boxes
        teeth_center = (boxes[:, :2].min(0) + boxes[:, 2:].max(0)) / 2 if len(boxes) else extent / 2
        center = teeth_center + rng.normal(0, 0.05, 2) * size / zoom
    angle, shear = rng.normal(0, 0.06 * strength, 2)
    scale = zoom * np.exp(strength * (rng.normal(0, 0.11) + rng.normal(0, 0.07, 2)))
    linear_map = np.array([[1, shear - angle], [angle, 1]]) * scale
    curvature = rng.normal(0, 4e-4 * strength)
    amplitude, wavelength, phase = (
        rng.normal(0, 2.5 * strength),
        rng.uniform(25, 60),
        rng.uniform(0, 2 * np.pi),
    )
    half_size = np.divide(size, 2)

    # The curvature and the non-uniform magnification depend only on x, so a lookup table inverts them.
    source_x = np.arange(-2.0 * size[0], 2.0 * size[0], 2)
    warped_x = source_x + amplitude * np.sin(source_x / wavelength + phase)
    x = np.interp(np.arange(size[0]) + 0.5 - half_size[0], warped_x, source_x).astype(np.float32)
    y = (np.arange(size[1]) + 0.5 - half_size[1]).astype(np.float32)[:, None] - curvature * x**2
    rows = np.column_stack([np.linalg.inv(linear_map), center - 0.5]).tolist()
    map_x, map_y = (a * x + b * y + c for a, b, c in rows)
    image = np.stack(
        [cv2.remap(c, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for c in case.image]
    )
    image = augment_intensity(image, rng)
    outside_mask = (map_x < -1) | (map_y < -1) | (map_x > extent[0]) | (map_y > extent[1])
    image[:, outside_mask] = 0 if rng.random() < 0.75 else rng.random() ** 0.3

    polygons, numbers = [], []
    for polygon, fdi in zip(case.polygons, case.numbers, strict=True):
        u, v = linear_map @ (polygon - center).T
        warped_points = np.column_stack([np.interp(u, source_x, warped_x), v + curvature * u**2]) + half_size
        clipped_points = warped_points.clip(0, size).astype(np.float32)
        if cv2.contourArea(clipped_points) > max(
            MIN_VISIBLE_FRACTION * cv2.contourArea(warped_points.astype(np.float32)), 4
        ):
            polygons.append(clipped_points)
            numbers.append(fdi)
    view = AnnotatedImage(image, polygons, numbers)
    return view.flip_horizontal() if rng.random() < 0.5 else view


def build_grid_targets(view: AnnotatedImage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each cell the heatmap value, and the box (4 channels) and number index of its tooth.

    The heatmap is a Gaussian with the second moments of the tooth, and is 1 in the cell nearest its center.
    Every cell that a tooth covers is supervised; the paper supervises only one.
    """
    grid = view.image.shape[1] // CELL_SIZE, view.image.shape[2] // CELL_SIZE
    if not view.polygons:
        return np.zeros(grid, np.float32), np.zeros((4, *grid), np.float32), np.full(grid, NO_NUMBER)
    x, y = compute_cell_centers(*grid).transpose(2, 0, 1)
    moments = [cv2.moments(polygon.astype(np.float32)) for polygon in view.polygons]
    moment_table = [[m[key] / m["m00"] for key in ("m10", "m01", "mu20", "mu11", "mu02")] for m in moments]
    mean_x, mean_y, xx, xy, yy = np.array(moment_table, np.float32).T[..., None, None]
    xx, xy, yy = 0.45 * xx + 4, 0.45 * xy, 0.45 * yy + 4
    dx, dy = x - mean_x, y - mean_y
    distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (xx * yy - xy**2)
    heatmap = np.exp(-(distance - distance.min((1, 2), keepdims=True)).clip(max=40) / 2)
    tooth_indices = heatmap.argmax(0)
    indices = np.array([_encode_number(fdi) for fdi in view.numbers])
    return (
        heatmap.max(0),
        view.boxes.astype(np.float32)[tooth_indices].transpose(2, 0, 1),
        indices[tooth_indices],
    )


def _encode_number(fdi: int | None) -> int:
    """Return the index in `PERMANENT_NUMBERS`; for a primary tooth, that of its successor plus 32."""
    return PERMANENT_NUMBERS.index(to_permanent(fdi)) + 32 * is_primary(fdi) if fdi else NO_NUMBER


def compute_detection_loss(
    output: torch.Tensor, heatmap: torch.Tensor, boxes: torch.Tensor, index: torch.Tensor
) -> torch.Tensor:
    """Return focal loss on the confidence, GIoU loss on boxes and cross-entropy on types and numbers."""
    output = output.float()
    logit = output[:, CONFIDENCE]
    cross_entropy = functional.binary_cross_entropy_with_logits(logit, heatmap, reduction="none")
    confidence_loss = (cross_entropy * (logit.sigmoid() - heatmap) ** 2).sum()

    is_positive = heatmap > 0.03
    weight, index, cells = heatmap[is_positive], index[is_positive], output.movedim(1, -1)[is_positive]
    box_loss = _compute_giou_loss(decode_boxes(output)[is_positive], boxes.movedim(1, -1)[is_positive])
    is_numbered, is_primary_tooth, index = index != NO_NUMBER, index >= 32, index % 32
    if output.shape[1] > PRIMARY:
        primary_loss = functional.binary_cross_entropy_with_logits(
            cells[:, PRIMARY], is_primary_tooth.float(), 1.0 + is_primary_tooth, reduction="none"
        )
    else:
        is_numbered, primary_loss = is_numbered & ~is_primary_tooth, torch.zeros_like(weight)
    # The target of an unnumbered tooth is the uniform distribution.
    number_targets = torch.where(
        is_numbered[:, None], functional.one_hot(index, 32) * 0.99 + 0.01 / 32, 1 / 32
    )
    number_loss = functional.cross_entropy(cells[:, NUMBER], number_targets, reduction="none")
    type_loss = functional.cross_entropy(
        cells[:, TYPE], index.new_tensor(TYPE_INDEX)[index], reduction="none"
    )
    positive_loss = (
        3 * box_loss + 0.7 * number_loss + (0.3 * type_loss + primary_loss) * is_numbered
    ) @ weight
    return (5 * confidence_loss + positive_loss) / weight.sum().clamp(min=20)


def _compute_giou_loss(predicted: torch.Tensor, ground_truth: torch.Tensor) -> torch.Tensor:
    """Return 1 minus the generalized IoU of each pair of boxes."""
    min_corners, max_corners = torch.minimum(predicted, ground_truth), torch.maximum(predicted, ground_truth)
    intersection = (min_corners[:, 2:] - max_corners[:, :2]).clamp(0).prod(1)
    union = (
        (predicted[:, 2:] - predicted[:, :2]).prod(1)
        + (ground_truth[:, 2:] - ground_truth[:, :2]).prod(1)
        - intersection
    )
    return 2 - intersection / union - union / (max_corners[:, 2:] - min_corners[:, :2]).prod(1)
