"""One-stage grid detector: each cell predicts a confidence, a box, a tooth type and an FDI number.

Coordinates are continuous pixels: pixel i spans i to i + 1. Boxes are x0, y0, x1, y1.
"""

from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dentpipe.networks.runtime import run_inference
from dentpipe.networks.unet import build_conv_block
from dentpipe.teeth.fdi import PERMANENT_ARCH, PERMANENT_NUMBERS, Jaw, ToothType, get_tooth_type, mirror_fdi

CELL_SIZE = 8
INPUT_MULTIPLE = 32
"""The input height and width must be multiples of this value."""
TOOTH_HEIGHT = 52
"""The typical height of a tooth's box in pixels, at the training scale."""
ANCHOR = (24.0, 48.0)
CONFIDENCE, BOX, TYPE, NUMBER = 0, slice(1, 5), slice(5, 9), slice(9, 41)
"""Output channel indices."""
PRIMARY = NUMBER.stop
"""An optional further channel: the logit of a primary tooth, for which `NUMBER` gives the successor."""
TYPE_INDEX = np.array([list(ToothType).index(get_tooth_type(fdi)) for fdi in PERMANENT_NUMBERS])
"""The index in `ToothType` of each of `PERMANENT_NUMBERS`."""
MIRROR_INDEX = np.array([PERMANENT_NUMBERS.index(mirror_fdi(fdi)) for fdi in PERMANENT_NUMBERS])

MIN_VOTING_CONFIDENCE = 0.1
SAME_BOX_IOU = 0.7
SAME_NUMBER_IOU = 0.4


class _DetectorBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(build_conv_block(2, width, width), build_conv_block(2, width, width)[:2])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.body(x)).relu_()


class Detector(nn.Module):
    """A small residual network with a feature pyramid. The receptive field covers a full arch."""

    def __init__(self, channels: int, detects_primary_teeth: bool = False) -> None:
        super().__init__()
        self.first = build_conv_block(2, channels, 16, kernel=4, stride=2)
        self.down = nn.ModuleList(
            nn.Sequential(
                build_conv_block(2, input_width, width, stride=2),
                *(_DetectorBlock(width) for _ in range(depth)),
            )
            for (input_width, width), depth in zip(
                pairwise([16, 32, 64, 128, 160]), (1, 2, 2, 2), strict=True
            )
        )
        self.lateral = nn.ModuleList(
            [build_conv_block(2, 128, 160, kernel=1), build_conv_block(2, 64, 128, kernel=1)]
        )
        self.merge = nn.ModuleList([build_conv_block(2, 160, 128), build_conv_block(2, 128, 96)])
        output_layer = nn.Conv2d(96, PRIMARY + detects_primary_teeth, 1)
        self.head = nn.Sequential(build_conv_block(2, 96, 96), output_layer)
        with torch.no_grad():
            output_layer.get_parameter("bias")[CONFIDENCE] = -3
            output_layer.weight[PRIMARY:], output_layer.get_parameter("bias")[PRIMARY:] = 0, -4

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(x - 0.5)
        feature_maps = []
        for down_block in self.down:
            x = down_block(x)
            feature_maps.append(x)
        for lateral_conv, merge_block, skip in zip(
            self.lateral, self.merge, feature_maps[2:0:-1], strict=True
        ):
            x = merge_block(functional.interpolate(x, scale_factor=2.0) + lateral_conv(skip))
        return self.head(x)


@dataclass(frozen=True, eq=False)
class Detections:
    boxes: np.ndarray
    """(n, 4)."""
    confidence: np.ndarray
    """(n,) objectness probabilities."""
    types: np.ndarray
    """(n, 4) probabilities, in the order of `ToothType`."""
    numbers: np.ndarray
    """(n, 32) probabilities, in the order of `PERMANENT_NUMBERS`."""
    primary: np.ndarray
    """(n,) probabilities of a primary tooth."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, indices: np.ndarray) -> Detections:
        return Detections(*(getattr(self, field.name)[indices] for field in fields(self)))

    @property
    def centers(self) -> np.ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        return self.boxes[:, 2:] - self.boxes[:, :2]

    def flip_horizontal(self, width: float) -> Detections:
        """Return the detections of the flipped image, with left and right FDI numbers swapped."""
        boxes = self.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
        return replace(self, boxes=boxes, numbers=self.numbers[:, MIRROR_INDEX])

    def transform_boxes(self, scale: np.ndarray, shift: np.ndarray) -> Detections:
        """Multiply the boxes by `scale`, then add `shift`; both are (x, y)."""
        return replace(self, boxes=self.boxes * np.tile(scale, 2) + np.tile(shift, 2))

    def compute_type_log_probabilities(self) -> np.ndarray:
        """Return the (n, 16) log-probabilities of the tooth type at each arch index."""
        return np.log(self.types[:, TYPE_INDEX[:16]] + 1e-4)

    def compute_number_log_probabilities(self, jaw: Jaw) -> np.ndarray:
        """Return the (n, 16) log-probabilities of `PERMANENT_ARCH[jaw]`, conditional on `jaw`."""
        probabilities = self.numbers[:, [PERMANENT_NUMBERS.index(fdi) for fdi in PERMANENT_ARCH[jaw]]] + 1e-4
        return np.log(probabilities / probabilities.sum(1, keepdims=True))


def detect_teeth(detector: Detector, image: np.ndarray, threshold: float = 0.3) -> Detections:
    """Detect the teeth in a (channels, rows, columns) image of any size with values in [0, 1]."""
    return apply_nms(propose_detections(detector, image), threshold)


def propose_detections(detector: Detector, image: np.ndarray) -> list[Detections]:
    """Return the cells above `MIN_VOTING_CONFIDENCE` for `image` and for its horizontal flip."""
    rows, columns = image.shape[1:]
    batch = torch.from_numpy(np.stack([image, image[..., ::-1]]).astype(np.float32))
    output = run_inference(
        detector, functional.pad(batch, (0, -columns % INPUT_MULTIPLE, 0, -rows % INPUT_MULTIPLE))
    )
    tta_detections = []
    for cells, boxes in zip(output.movedim(1, -1), decode_boxes(output).numpy(), strict=True):
        boxes = boxes.clip(0, [columns, rows] * 2)
        confidence = cells[..., CONFIDENCE].sigmoid().numpy()
        is_voting = (confidence > MIN_VOTING_CONFIDENCE) & (boxes[..., 2:] - boxes[..., :2] > 1).all(-1)
        types, numbers = (cells[is_voting][:, channels].softmax(-1).numpy() for channels in (TYPE, NUMBER))
        p_primary = cells[is_voting][:, PRIMARY:].sigmoid().sum(1).numpy()  # 0 without that channel.
        tta_detections.append(Detections(boxes[is_voting], confidence[is_voting], types, numbers, p_primary))
    return [tta_detections[0], tta_detections[1].flip_horizontal(columns)]


def decode_boxes(output: torch.Tensor) -> torch.Tensor:
    """Decode the network output into (batch, rows, columns, 4) boxes."""
    raw_boxes = output[:, BOX].movedim(1, -1).float()
    anchor = raw_boxes.new_tensor(ANCHOR)
    cell_centers = torch.from_numpy(compute_cell_centers(raw_boxes.shape[1], raw_boxes.shape[2])).to(
        raw_boxes
    )
    centers = cell_centers + raw_boxes[..., :2] * anchor / 2
    half_sizes = raw_boxes[..., 2:].clamp(-3, 3).exp() * anchor / 2
    return torch.cat([centers - half_sizes, centers + half_sizes], -1)


def compute_cell_centers(rows: int, columns: int) -> np.ndarray:
    """Return the (rows, columns, 2) x and y coordinates of the grid cells."""
    return (
        np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1, dtype=np.float32) + 0.5
    ) * CELL_SIZE


def apply_nms(tta_detections: list[Detections], threshold: float) -> Detections:
    """Apply non-maximum suppression with box voting across test-time augmentations.

    Boxes of tilted adjacent teeth overlap, so the IoU threshold falls from `SAME_BOX_IOU` to
    `SAME_NUMBER_IOU` as the number distributions agree. The confidence is the mean of the per-augmentation
    maxima.
    """
    cells = Detections(
        *(
            np.concatenate([getattr(detections, f.name) for detections in tta_detections])
            for f in fields(Detections)
        )
    )
    source_masks = np.repeat(
        np.eye(len(tta_detections)), [len(detections) for detections in tta_detections], axis=0
    ).T
    is_remaining, sqrt_probabilities = np.ones(len(cells), bool), np.sqrt(cells.numbers)
    confidence, weights = [], []
    for best_index in np.argsort(-cells.confidence):
        if not is_remaining[best_index] or cells.confidence[best_index] < threshold:
            continue
        iou = compute_box_iou(cells.boxes[[best_index]], cells.boxes)[0]
        agreement = sqrt_probabilities @ sqrt_probabilities[best_index]
        agreement *= 1 - np.abs(cells.primary - cells.primary[best_index])
        is_duplicate = is_remaining & (iou > SAME_BOX_IOU + (SAME_NUMBER_IOU - SAME_BOX_IOU) * agreement)
        is_remaining &= ~is_duplicate
        votes = is_duplicate * cells.confidence
        confidence.append((source_masks * votes).max(1).mean())
        weights.append(votes**2 / (votes**2).sum())
    weight_matrix = np.reshape(weights, (len(weights), len(cells)))
    merged_detections = Detections(
        weight_matrix @ cells.boxes,
        np.array(confidence),
        weight_matrix @ cells.types,
        weight_matrix @ cells.numbers,
        weight_matrix @ cells.primary,
    )
    return merged_detections[merged_detections.confidence >= threshold]


def compute_box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) intersection over union of (n, 4) and (m, 4) boxes."""
    a, b = first[:, None], second[None]
    intersection = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return intersection / np.maximum(areas - intersection, 1e-9)
