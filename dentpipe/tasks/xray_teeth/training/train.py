"""Training the detector and the segmenter of the `xray-teeth` model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dentpipe.errors import DentpipeError
from dentpipe.tasks.xray_teeth.model import SEGMENTER_ZOOM, XrayTeethModel
from dentpipe.tasks.xray_teeth.training.views import sample_detector_views
from dentpipe.teeth.detector import TOOTH_HEIGHT
from dentpipe.training.annotations import AnnotatedImage
from dentpipe.training.detector import build_grid_targets, compute_detection_loss
from dentpipe.training.loop import Schedule, collate_batch, fit_network
from dentpipe.training.sample_cache import SampleCache
from dentpipe.training.segmenter import train_segmenter

PANORAMIC_SIZE = 680
"""The square root of a panoramic's area at the segmenter's scale, used when it has no labelled tooth."""


def train_xray_teeth(
    model: XrayTeethModel, cases: Sequence[AnnotatedImage], schedule: Schedule, checkpoint_directory: Path
) -> None:
    """Train the detector and the segmenter in place, on cases from `resize_for_segmenter`."""
    cache = SampleCache.from_samples(cases)
    if not any(case.polygons for case in cache.iter_all_samples()):
        raise DentpipeError("None of the training scans has a labelled tooth.")
    train_xray_detector(model, cache, schedule, checkpoint_directory / "detector")
    train_segmenter(model.segmenter, cache, schedule, checkpoint_directory / "segmenter")


def train_xray_detector(
    model: XrayTeethModel,
    cases: Sequence[AnnotatedImage],
    schedule: Schedule,
    checkpoint: Path,
    *,
    batch_size: int = 8,
) -> None:
    cache = SampleCache.from_samples(cases).map(lambda case: [case.resize(1 / SEGMENTER_ZOOM)])

    def sample_batch(rng: np.random.Generator) -> Sequence[torch.Tensor]:
        views = sample_detector_views(cache, batch_size, rng)
        return collate_batch((view.image, *build_grid_targets(view)) for view in views)

    fit_network(model.detector, sample_batch, compute_detection_loss, schedule, checkpoint, cache)


def resize_for_segmenter(case: AnnotatedImage) -> AnnotatedImage:
    """Resize `case` so that its teeth have their typical height. Primary teeth and germs are shorter."""
    if not case.polygons:
        return case.resize(PANORAMIC_SIZE / np.sqrt(case.image.size))
    heights = case.boxes[:, 3] - case.boxes[:, 1]
    return case.resize(SEGMENTER_ZOOM * TOOTH_HEIGHT / float(np.percentile(heights, 60)))
