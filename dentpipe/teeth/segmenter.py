"""2D segmenter: a U-Net that predicts the mask of the tooth in a box."""

import cv2
import numpy as np

from dentpipe.networks.runtime import run_inference
from dentpipe.networks.unet import UNet

CROP_SIZE = (64, 96)
"""Width and height of the network input."""
CROP_MARGIN = np.array([0.25, 0.125])
"""Context on each side of the box, as a fraction of its width and height."""


class Segmenter(UNet):
    def __init__(self, channels: int) -> None:
        super().__init__(2, channels, 1, (32, 48, 96, 128))


def segment_teeth(segmenter: Segmenter, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return (n, 96, 64) logits for the crop of each box in a (channels, rows, columns) image.

    Crops are sampled without anti-aliasing, so teeth should be at most about 130 pixels high.
    """
    if not len(boxes):
        return np.zeros((0, *CROP_SIZE[::-1]), np.float32)
    crops = standardize_crops(
        np.stack([warp_image(image, compute_crop_matrix(box), CROP_SIZE) for box in boxes])
    )
    logits = run_inference(segmenter, np.concatenate([crops, crops[..., ::-1]]))[:, 0].numpy()
    return (logits[: len(boxes)] + logits[len(boxes) :, :, ::-1]) / 2


def paste_masks(
    logits: np.ndarray, boxes: np.ndarray, labels: list[int], shape: tuple[int, ...]
) -> np.ndarray:
    """Combine the logits of `segment_teeth` into a uint8 label mask; the highest logit wins.

    `boxes` are in mask pixels, so `shape` may differ from the shape of the image.
    """
    mask = np.zeros(shape, np.uint8)
    max_logits = np.zeros(shape, np.float32)
    for logit, box, label in zip(logits, boxes, labels, strict=True):
        crop_to_mask = np.linalg.inv(compute_crop_matrix(box))
        x0, y0 = np.floor(crop_to_mask[:2, 2]).clip(0).astype(int)
        x1, y1 = np.minimum(np.ceil(crop_to_mask[:2] @ [*CROP_SIZE, 1]), shape[::-1]).astype(int)
        if x1 <= x0 or y1 <= y0:
            continue
        crop_to_mask[:2, 2] -= x0, y0
        pasted_logits = warp_image(_keep_largest_component(logit)[None], crop_to_mask, (x1 - x0, y1 - y0))[0]
        window = np.s_[y0:y1, x0:x1]
        mask[window][pasted_logits > max_logits[window]] = label
        np.maximum(max_logits[window], pasted_logits, out=max_logits[window])
    return mask


def compute_crop_matrix(box: np.ndarray) -> np.ndarray:
    """Return the 3x3 affine from image to crop coordinates."""
    size = box[2:] - box[:2]
    scale = CROP_SIZE / (size * (1 + 2 * CROP_MARGIN))
    matrix = np.diag([*scale, 1])
    matrix[:2, 2] = (CROP_MARGIN * size - box[:2]) * scale
    return matrix


def warp_image(image: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Warp (channels, rows, columns) by a 3x3 affine in continuous pixels to `size` (width, height)."""
    index_matrix = matrix[:2].copy()
    index_matrix[:, 2] += matrix[:2, :2].sum(1) / 2 - 0.5
    return np.stack([cv2.warpAffine(channel, index_matrix, size) for channel in image])


def standardize_crops(crops: np.ndarray) -> np.ndarray:
    """Scale each channel of each crop to zero mean and approximately unit variance."""
    crops = crops.astype(np.float32)
    return (crops - crops.mean((-2, -1), keepdims=True)) / (crops.std((-2, -1), keepdims=True) + 0.02)


def _keep_largest_component(logit: np.ndarray) -> np.ndarray:
    label_count, components, stats, _ = cv2.connectedComponentsWithStats((logit > 0).astype(np.uint8))
    if label_count <= 2:
        return logit
    largest_label = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    return np.where(components == largest_label, logit, -np.abs(logit))
