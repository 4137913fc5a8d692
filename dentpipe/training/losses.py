"""Loss functions shared by the segmentation networks."""

import torch
from torch.nn import functional


def compute_segmentation_loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return binary cross-entropy plus per-channel soft Dice loss. Shapes are (batch, channel, ...)."""
    logits = logits.float()
    axes = [0, *range(2, logits.ndim)]
    probability = logits.sigmoid()
    dice = (2 * (probability * target).sum(axes) + 1) / (probability.sum(axes) + target.sum(axes) + 1)
    return functional.binary_cross_entropy_with_logits(logits, target) + 1 - dice.mean()
