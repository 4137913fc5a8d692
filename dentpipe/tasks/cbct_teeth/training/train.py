"""In-place training of the `cbct-teeth` networks. Repeating a case increases its sampling weight."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from dentpipe.errors import DentpipeError
from dentpipe.tasks.cbct_teeth.coarse import Channel, CoarseSegmenter
from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
from dentpipe.tasks.cbct_teeth.roi import RoiSegmenter
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.tasks.cbct_teeth.training.panoramas import build_annotated_panoramas
from dentpipe.tasks.cbct_teeth.training.samples import (
    list_ground_truth_rois,
    sample_coarse_patch,
    sample_roi_patch,
)
from dentpipe.teeth.detector import Detector
from dentpipe.teeth.trough import PANORAMA_SIZE
from dentpipe.training.annotations import AnnotatedImage
from dentpipe.training.detector import sample_augmented_view, train_detector
from dentpipe.training.loop import BatchSampler, Schedule, collate_batch, fit_network
from dentpipe.training.losses import compute_segmentation_loss
from dentpipe.training.sample_cache import SampleCache
from dentpipe.training.segmenter import train_segmenter

BATCH_SIZE = 4
COARSE_CHANNEL_WEIGHTS = (2, 2, 2, 0.15, 1, 0.3)


def train_cbct_teeth(
    model: CbctTeethModel, cases: Sequence[CbctCase], schedule: Schedule, checkpoint_directory: Path
) -> None:
    """Train all four networks; the 2D ones last, on panoramas from the updated coarse segmenter."""
    # The checkpoint stems are stored: they name the loss curves in MLflow.
    train_coarse_segmenter(model.coarse_segmenter, cases, schedule, checkpoint_directory / "surveyor.pt")
    train_roi_segmenter(model.roi_segmenter, cases, schedule, checkpoint_directory / "outliner.pt")
    cache = SampleCache.from_samples(cases)
    panoramas = SampleCache(
        cache.scan_count,
        lambda scan_index: build_annotated_panoramas(
            model, cache.load_scan(scan_index), [schedule.seed, scan_index]
        ),
        cache.window,
    )
    if panoramas.is_empty():
        raise DentpipeError("The model detects no jaws in the training scans. Increase the step count.")
    train_panorama_detector(model.detector, panoramas, schedule, checkpoint_directory / "detector.pt")
    train_segmenter(model.segmenter, panoramas, schedule, checkpoint_directory / "segmenter.pt")


def train_coarse_segmenter(
    segmenter: CoarseSegmenter, cases: Sequence[CbctCase], schedule: Schedule, checkpoint: Path
) -> None:
    cache = SampleCache.from_samples(cases)
    fit_network(
        segmenter,
        _create_batch_sampler(cache, sample_coarse_patch),
        _compute_coarse_loss,
        schedule,
        checkpoint,
        cache,
    )


def train_roi_segmenter(
    segmenter: RoiSegmenter, cases: Sequence[CbctCase], schedule: Schedule, checkpoint: Path
) -> None:
    regions = SampleCache.from_samples(cases).map(
        lambda case: [(case, *region) for region in list_ground_truth_rois(case)]
    )
    if regions.is_empty():
        raise DentpipeError("None of the training scans has a labelled tooth.")
    batches = _create_batch_sampler(regions, lambda region, rng: sample_roi_patch(*region, rng))
    fit_network(segmenter, batches, compute_segmentation_loss, schedule, checkpoint, regions)


def train_panorama_detector(
    detector: Detector, panoramas: Sequence[AnnotatedImage], schedule: Schedule, checkpoint: Path
) -> None:
    cache = SampleCache.from_samples(panoramas)

    def sample_view(rng: np.random.Generator) -> AnnotatedImage:
        # Keep the midline near the center, as at inference.
        center = np.divide(PANORAMA_SIZE, 2) + rng.normal(0, [7, 4])
        return sample_augmented_view(
            cache[int(rng.integers(len(cache)))], PANORAMA_SIZE, rng, center=center, strength=0.6
        )

    train_detector(detector, sample_view, schedule, checkpoint, cache=cache)


def _create_batch_sampler[T](
    examples: Sequence[T], sample_function: Callable[[T, np.random.Generator], list[np.ndarray]]
) -> BatchSampler:
    return lambda rng: collate_batch(
        sample_function(examples[int(rng.integers(len(examples)))], rng) for _ in range(BATCH_SIZE)
    )


def _compute_coarse_loss(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return weighted cross-entropy on all channels plus Dice loss on the jaw and core channels."""
    logits, targets, weights = (
        tensor.movedim(1, -1).reshape(-1, len(Channel)) for tensor in (logits.float(), targets, weights)
    )
    voxel_losses = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    cross_entropy = voxel_losses.sum(0) / (weights.sum(0) + 1000)
    probabilities, targets = logits.sigmoid() * weights, targets * weights
    dice = (2 * (probabilities * targets).sum(0) + 100) / (probabilities.sum(0) + targets.sum(0) + 100)
    return cross_entropy @ cross_entropy.new_tensor(COARSE_CHANNEL_WEIGHTS) + 1 - dice[: Channel.LEFT].mean()
