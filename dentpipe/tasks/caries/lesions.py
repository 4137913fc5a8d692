"""Connected regions of a lesion mask, assigned to teeth and measured."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from dentpipe.tasks.caries.result import Lesion
from dentpipe.teeth.crop import convert_box_to_slices, estimate_molar_width
from dentpipe.teeth.result import XrayTeeth

MAX_TOOTH_DISTANCE = 0.3
"""From a region to a tooth's mask, in molar widths. A large cavity often lies outside the mask."""
MIN_SECOND_TOOTH_FRACTION = 0.25
"""A region across a contact is a lesion of each tooth that has this fraction of it."""


@dataclass(frozen=True, eq=False)
class LesionCandidate:
    """The pixels of one lesion, and its tooth's value in the tooth mask."""

    rows: np.ndarray
    columns: np.ndarray
    tooth_label: int

    @property
    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows, self.columns


def iter_regions(mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of each 8-connected region of a bool mask."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    labels, _ = ndimage.label(mask[top : top + height, left : left + width], np.ones((3, 3)))
    if labels.size:
        for rows, columns in ndimage.value_indices(labels, ignore_value=0).values():
            yield rows + top, columns + left


def assign_regions_to_teeth(mask: np.ndarray, teeth: XrayTeeth) -> list[LesionCandidate]:
    """Assign each region of `mask` to its nearest teeth, dropping those beyond `MAX_TOOTH_DISTANCE`."""
    if not teeth.teeth:
        return []
    max_distance = round(MAX_TOOTH_DISTANCE * estimate_molar_width(teeth))
    candidates = []
    for rows, columns in iter_regions(mask):
        window = convert_box_to_slices(_compute_box(rows, columns), max_distance, mask.shape)
        tooth_labels = teeth.mask[window]
        if not tooth_labels.any():
            continue
        local_pixels = rows - window[0].start, columns - window[1].start
        nearest_labels, distances = _find_nearest_teeth(tooth_labels, local_pixels)
        if distances.min() > max_distance:
            continue
        labels, counts = np.unique(nearest_labels, return_counts=True)
        selected_labels = labels[
            counts >= min(MIN_SECOND_TOOTH_FRACTION * len(nearest_labels), int(counts.max()))
        ]
        nearest_labels = np.where(
            np.isin(nearest_labels, selected_labels), nearest_labels, labels[counts.argmax()]
        )
        candidates += [
            LesionCandidate(rows[nearest_labels == label], columns[nearest_labels == label], int(label))
            for label in selected_labels
        ]
    return candidates


def measure_lesions(
    candidates: list[LesionCandidate],
    confidences: list[float],
    teeth: XrayTeeth,
    spacing: tuple[float, float] | None,
) -> list[Lesion]:
    """Return `candidates` as lesions, in descending order of confidence."""
    by_label = {tooth.label: tooth for tooth in teeth.teeth}
    outside_areas: Counter[int] = Counter()
    for candidate in candidates:
        outside_areas[candidate.tooth_label] += int(
            (teeth.mask[candidate.pixels] != candidate.tooth_label).sum()
        )
    lesions = []
    for candidate, confidence in zip(candidates, confidences, strict=True):
        tooth, area = by_label[candidate.tooth_label], len(candidate.rows)
        tooth_area = int(
            (teeth.mask[convert_box_to_slices(tooth.box, 0, teeth.mask.shape)] == tooth.label).sum()
        )
        lesions.append(
            Lesion(
                fdi=tooth.fdi,
                tooth_label=tooth.label,
                box=_compute_box(*candidate.pixels),
                area_px=area,
                area_mm2=round(area * spacing[0] * spacing[1], 3) if spacing else None,
                tooth_share=round(area / max(tooth_area + outside_areas[tooth.label], area), 4),
                confidence=round(confidence, 3),
            )
        )
    return sorted(lesions, key=lambda lesion: -lesion.confidence)


def _find_nearest_teeth(
    teeth: np.ndarray, pixels: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the nearest tooth's label and the distance to it."""
    if teeth[pixels].all():
        return teeth[pixels], np.zeros(len(pixels[0]))
    distances, (rows, columns) = ndimage.distance_transform_edt(teeth == 0, return_indices=True)
    return teeth[rows[pixels], columns[pixels]], distances[pixels]


def _compute_box(rows: np.ndarray, columns: np.ndarray) -> tuple[int, int, int, int]:
    return int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1
