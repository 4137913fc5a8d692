"""Metrics of a tooth prediction for one scan, against ground-truth masks, boxes or points."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dentpipe.evaluation.detection import (
    Match,
    compute_average_precision,
    compute_numbering_metrics,
    match_teeth,
)
from dentpipe.evaluation.overlap import compute_overlap_metrics, compute_surface_distances
from dentpipe.evaluation.score import Score
from dentpipe.imaging.volume import Volume
from dentpipe.teeth.detector import compute_box_iou
from dentpipe.teeth.fdi import ALL_NUMBERS, FIRST_UNNUMBERED
from dentpipe.teeth.result import CbctTeeth, Tooth, XrayTeeth

POINT_RADIUS_MM = 1.0

type RadiographGroundTruth = np.ndarray | Mapping[int, np.ndarray]
"""A mask of FDI numbers, or one boolean mask per number if teeth overlap."""


@dataclass(frozen=True, eq=False)
class _Region:
    """One tooth's mask cropped to its bounding box, so the cost is independent of the scan size."""

    start: np.ndarray
    mask: np.ndarray

    @property
    def stop(self) -> np.ndarray:
        return self.start + self.mask.shape


def score_volume(predicted: CbctTeeth, ground_truth: Volume) -> list[Score]:
    """Return numbering metrics (mask IoU >= 0.5), overlap metrics and surface distances in mm."""
    predicted_regions = _extract_regions(_resample_to_ground_truth(ground_truth, predicted.mask))
    true_regions = _extract_regions(ground_truth.voxels)
    scores = _score_masks(predicted_regions, true_regions, ground_truth.spacing.tolist(), "mm")
    return _score_matches(_match_regions(predicted.teeth, predicted_regions, true_regions)) + scores


def score_radiograph(
    predicted: XrayTeeth, ground_truth: RadiographGroundTruth, spacing: tuple[float, float] | None = None
) -> list[Score]:
    """Return numbering metrics (box IoU >= 0.5), overlap metrics and distances in mm or pixels."""
    true_regions = _extract_radiograph_regions(ground_truth, predicted.mask.shape)
    scores = _score_masks(
        _extract_regions(predicted.mask), true_regions, spacing or (1, 1), "mm" if spacing else "px"
    )
    return _score_matches(match_boxes(predicted, _get_boxes(true_regions))) + scores


def score_boxes(predicted: XrayTeeth, boxes: Mapping[int, tuple[int, int, int, int]]) -> list[Score]:
    """Return detection and numbering metrics against one box (x0, y0, x1, y1) per FDI number."""
    return _score_matches(match_boxes(predicted, boxes))


def score_points(predicted: CbctTeeth, points: Mapping[int, tuple[float, float, float]]) -> list[Score]:
    """Return numbering metrics: a tooth is correct if its number is the modal label at its LPS point."""
    correct_numbers = {
        fdi for fdi, point in points.items() if find_label_at_point(predicted.mask, point) == fdi
    }
    numbers = {tooth.fdi for tooth in predicted.teeth if tooth.fdi}
    matches = [Match(confidence=1, real=True, predicted=fdi, truth=fdi) for fdi in correct_numbers]
    matches += [
        Match(confidence=1, real=False, predicted=fdi, truth=None) for fdi in numbers - correct_numbers
    ]
    matches += [
        Match(confidence=None, real=True, predicted=None, truth=fdi)
        for fdi in points.keys() - correct_numbers
    ]
    return _score_numbering(matches)


def match_volume(predicted: CbctTeeth, ground_truth: Volume) -> list[Match]:
    """Return matches by mask IoU, for the pooled metrics of `dentpipe.evaluation.detection`."""
    predicted_regions = _extract_regions(_resample_to_ground_truth(ground_truth, predicted.mask))
    return _match_regions(predicted.teeth, predicted_regions, _extract_regions(ground_truth.voxels))


def match_radiograph(predicted: XrayTeeth, ground_truth: RadiographGroundTruth) -> list[Match]:
    """Return matches by box IoU, for the pooled metrics of `dentpipe.evaluation.detection`."""
    return match_boxes(predicted, _get_boxes(_extract_radiograph_regions(ground_truth, predicted.mask.shape)))


def _match_regions(
    teeth: Sequence[Tooth], predicted_regions: dict[int, _Region], true_regions: dict[int, _Region]
) -> list[Match]:
    iou = np.zeros((len(teeth), len(true_regions)))
    for i, tooth in enumerate(teeth):
        region = predicted_regions.get(tooth.label)
        for j, true_region in enumerate(true_regions.values()):
            if region and (region.start < true_region.stop).all() and (true_region.start < region.stop).all():
                dice = compute_overlap_metrics(*_pad_to_common_box(region, true_region))["dice"]
                iou[i, j] = dice / (2 - dice)
    return _match_by_iou(iou, teeth, true_regions)


def match_boxes(predicted: XrayTeeth, true_boxes: Mapping[int, Sequence[int]]) -> list[Match]:
    boxes = np.reshape([tooth.box for tooth in predicted.teeth], (-1, 4))
    return _match_by_iou(
        compute_box_iou(boxes, np.reshape(list(true_boxes.values()), (-1, 4))), predicted.teeth, true_boxes
    )


def _get_boxes(regions: dict[int, _Region]) -> dict[int, list[int]]:
    return {label: [*region.start[::-1], *region.stop[::-1]] for label, region in regions.items()}


def _match_by_iou(iou: np.ndarray, teeth: Sequence[Tooth], true_labels: Iterable[int]) -> list[Match]:
    numbers = [label if label in ALL_NUMBERS else None for label in true_labels]
    return match_teeth(iou, [tooth.confidence for tooth in teeth], [tooth.fdi for tooth in teeth], numbers)


def _score_matches(matches: list[Match]) -> list[Score]:
    detection = [Score("average_precision", compute_average_precision(matches))] if matches else []
    return detection + _score_numbering(matches)


def _score_numbering(matches: list[Match]) -> list[Score]:
    scores = [Score(f"numbering_{name}", value) for name, value in compute_numbering_metrics(matches).items()]
    is_correct = {match.truth: match.predicted == match.truth for match in matches if match.truth}
    return scores + [Score("identified", float(is_correct[fdi]), fdi) for fdi in sorted(is_correct)]


def _score_masks(
    predicted_regions: dict[int, _Region],
    true_regions: dict[int, _Region],
    spacing: Sequence[float],
    unit: str,
) -> list[Score]:
    """Return the per-scan mean of each metric, then its value for each FDI number on either side."""
    scores = []
    for fdi in sorted((predicted_regions.keys() | true_regions.keys()) & set(ALL_NUMBERS)):
        values = compute_overlap_metrics(np.zeros(0, bool), np.zeros(0, bool))
        if fdi in predicted_regions and fdi in true_regions:
            masks = _pad_to_common_box(predicted_regions[fdi], true_regions[fdi])
            distances = compute_surface_distances(*masks, spacing)
            values = compute_overlap_metrics(*masks) | {
                f"{name}_{unit}": value for name, value in distances.items()
            }
        scores += [Score(metric, value, fdi) for metric, value in values.items()]
    by_metric = defaultdict(list)
    for score in scores:
        by_metric[score.metric].append(score.value)
    return [Score(metric, float(np.mean(values))) for metric, values in by_metric.items()] + scores


def _extract_regions(labels: np.ndarray) -> dict[int, _Region]:
    """Return the region of each tooth label. Other labels, such as jaws, are ignored."""
    labels = labels.astype(np.uint8, copy=False)
    return {
        label: _Region(np.array([axis_slice.start for axis_slice in box]), labels[box] == label)
        for label, box in enumerate(ndimage.find_objects(labels, 255), 1)
        if box and (label in ALL_NUMBERS or label >= FIRST_UNNUMBERED)
    }


def _extract_radiograph_regions(
    ground_truth: RadiographGroundTruth, shape: tuple[int, ...]
) -> dict[int, _Region]:
    masks = (
        [ground_truth]
        if isinstance(ground_truth, np.ndarray)
        else [m * np.uint8(label) for label, m in ground_truth.items()]
    )
    if any(mask.shape != shape for mask in masks):
        raise ValueError(f"Expected ground_truth masks of the image size, {shape[1]}x{shape[0]}.")
    return {label: region for mask in masks for label, region in _extract_regions(mask).items()}


def _pad_to_common_box(first: _Region, second: _Region) -> tuple[np.ndarray, np.ndarray]:
    start, stop = np.minimum(first.start, second.start), np.maximum(first.stop, second.stop)
    first_mask, second_mask = (
        np.pad(region.mask, np.column_stack([region.start - start, stop - region.stop]))
        for region in (first, second)
    )
    return first_mask, second_mask


def _resample_to_ground_truth(ground_truth: Volume, mask: Volume) -> np.ndarray:
    if mask.voxels.shape == ground_truth.voxels.shape and np.allclose(
        mask.affine, ground_truth.affine, atol=1e-3
    ):
        return mask.voxels
    to_mask = np.linalg.inv(mask.affine) @ ground_truth.affine
    return ndimage.affine_transform(
        mask.voxels, to_mask, output_shape=ground_truth.voxels.shape, order=0, mode="grid-constant"
    )


def find_label_at_point(mask: Volume, point: tuple[float, float, float]) -> int:
    center = mask.to_index(np.array(point)).round().astype(int)
    radius = np.ceil(POINT_RADIUS_MM / mask.spacing).astype(int)
    window = mask.voxels[
        tuple(map(slice, (center - radius).clip(0), (center + radius + 1).clip(0), strict=True))
    ]
    return int(np.bincount(window[window > 0]).argmax()) if window.any() else 0
