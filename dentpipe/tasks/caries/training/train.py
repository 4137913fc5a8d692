"""Training the caries network."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from dentpipe.errors import DentpipeError
from dentpipe.tasks.caries.network import LESION_CHANNEL_COUNT, compute_lesion_logits
from dentpipe.tasks.caries.training.examples import CariesExample
from dentpipe.tasks.caries.training.patches import sample_patches
from dentpipe.training.loop import Schedule, fit_network
from dentpipe.training.sample_cache import SampleCache

PEAK_CELL_SIZE = 16
"""The side of the cells of the peak loss, in output pixels."""
DICE_GROUP_SIZE = 4
"""Patches that share one Dice term: few enough for small lesions to count."""
MASKED_LOGIT = -20.0


def train_caries(
    network: nn.Module,
    examples: Sequence[CariesExample],
    schedule: Schedule,
    checkpoint: Path,
    *,
    batch_size: int = DICE_GROUP_SIZE,
    patch_size: int = 160,
) -> None:
    """Train `network` in place. `batch_size` is a multiple of `DICE_GROUP_SIZE`, and `patch_size` of 32."""
    cache = SampleCache.from_samples(examples)
    if not any(len(example.lesion_points) for example in cache.iter_all_samples()):
        raise DentpipeError("No training image has both teeth and a labelled lesion.")
    sample_batch = partial(sample_patches, cache, batch_size, patch_size)
    fit_network(network, sample_batch, compute_caries_loss, schedule, checkpoint, cache)


def compute_caries_loss(
    outputs: torch.Tensor,
    target: torch.Tensor,
    weights: torch.Tensor,
    auxiliary_bits: torch.Tensor,
    known_bits: torch.Tensor,
    is_panoramic: torch.Tensor,
) -> torch.Tensor:
    """The loss of a batch from `sample_patches`. Unlabelled classes and pixels contribute nothing."""
    outputs = outputs.float().contiguous()
    logits = compute_lesion_logits(outputs, is_panoramic)
    groups = (tensor.reshape(len(tensor) // DICE_GROUP_SIZE, -1) for tensor in (logits, target, weights))
    loss = _compute_masked_loss(*groups) + 2 * _compute_peak_loss(logits, target, weights)
    auxiliary_logits = outputs[:, LESION_CHANNEL_COUNT:]
    if class_count := auxiliary_logits.shape[1]:
        bit_shifts = torch.arange(class_count, dtype=torch.int16, device=outputs.device)[:, None, None]
        masks, known_masks = (
            (bits >> bit_shifts & 1).expand_as(auxiliary_logits) for bits in (auxiliary_bits, known_bits)
        )
        by_class = (
            tensor.transpose(0, 1).flatten(1).float() for tensor in (auxiliary_logits, masks, known_masks)
        )
        loss = loss + _compute_masked_loss(*by_class)
    return loss


def _compute_masked_loss(logits: torch.Tensor, target: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Weighted cross-entropy plus the soft Dice loss of each row. An empty row earns no Dice."""
    probabilities = logits.sigmoid() * weights
    area = (target * weights).sum(1)
    dice = 2 * (probabilities * target).sum(1) / (probabilities.sum(1) + area + 1)
    dice_loss = ((1 - dice) * (area > 0)).sum() / (area > 0).sum().clamp(min=1)
    return 5 * functional.binary_cross_entropy_with_logits(logits, target, weights) + dice_loss


def _compute_peak_loss(logits: torch.Tensor, target: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Cross-entropy of each cell's highest logit inside lesions, and of its highest away from them.

    A lesion's confidence comes from its peak, which Dice alone drives to 1 whether it is right or wrong.
    """
    excluded_mask = functional.max_pool2d(target, 7, 1, 3).gt(0) | (weights == 0)
    negative, positive = (
        functional.max_pool2d(logits.masked_fill(mask, MASKED_LOGIT), PEAK_CELL_SIZE)
        for mask in (excluded_mask, target < 0.5)
    )
    negative_loss = functional.softplus(negative) * functional.avg_pool2d(weights, PEAK_CELL_SIZE)
    return (negative_loss + functional.softplus(-positive) * (positive > MASKED_LOGIT)).mean()
