"""Reviewer corrections of FDI numbers. Each is anchored to scan coordinates, so it applies to any model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import dist
from typing import Any

from dentpipe.teeth.fdi import FIRST_UNNUMBERED, get_tooth_type

MATCH_RADIUS_MM = 4
MATCH_RADIUS_FRACTION = 0.5
"""The X-ray match radius, as a fraction of the shorter box side. CBCT uses `MATCH_RADIUS_MM`."""

PredictionRow = Mapping[str, Any]
"""A tooth or lesion in the format of `teeth.json`."""


@dataclass(frozen=True)
class Correction:
    at: list[float]
    """The tooth center: LPS millimetres, or x and y in pixels."""
    fdi: int | None


def get_tooth_center(tooth: PredictionRow) -> list[float]:
    if "box" not in tooth:
        return list(tooth["centroid_mm"])
    x0, y0, x1, y1 = tooth["box"]
    return [(x0 + x1) / 2, (y0 + y1) / 2]


def find_corrected_tooth(teeth: Sequence[PredictionRow], correction: Correction) -> PredictionRow | None:
    nearest_tooth = min(teeth, key=lambda tooth: dist(get_tooth_center(tooth), correction.at), default=None)
    return (
        nearest_tooth
        if nearest_tooth
        and dist(get_tooth_center(nearest_tooth), correction.at) <= _get_match_radius(nearest_tooth)
        else None
    )


def compute_label_changes(
    teeth: Sequence[PredictionRow], corrections: Sequence[Correction]
) -> dict[int, int]:
    """Return {old label: new label}. A tooth whose number is reassigned to another becomes unnumbered."""
    numbers = {
        tooth["label"]: correction.fdi
        for correction in corrections
        if (tooth := find_corrected_tooth(teeth, correction))
    }
    numbers = dict.fromkeys(tooth["label"] for tooth in teeth if tooth["label"] in numbers.values()) | numbers
    labels = {tooth["label"] for tooth in teeth}
    free_labels = (label for label in count(FIRST_UNNUMBERED) if label not in labels)
    label_map = {
        old_label: fdi or (old_label if old_label >= FIRST_UNNUMBERED else next(free_labels))
        for old_label, fdi in numbers.items()
    }
    return {old_label: new_label for old_label, new_label in label_map.items() if new_label != old_label}


def relabel_summary(summary: Mapping[str, Any], labels: Mapping[int, int]) -> dict[str, Any]:
    """Apply the `labels` mapping to every list of rows in `summary` that have `label` or `tooth_label`."""

    def relabel_row(row: Any) -> Any:
        key = "label" if isinstance(row, dict) and "label" in row else "tooth_label"
        if not isinstance(row, dict) or row.get(key) not in labels:
            return row
        label = labels[row[key]]
        fdi = label if label < FIRST_UNNUMBERED else None
        tooth_type = {"type": get_tooth_type(fdi)} if fdi and key == "label" and "type" in row else {}
        return row | tooth_type | {key: label, "fdi": fdi}

    tables = {name: rows for name, rows in summary.items() if isinstance(rows, list)}
    return dict(summary) | {name: list(map(relabel_row, rows)) for name, rows in tables.items()}


def _get_match_radius(tooth: PredictionRow) -> float:
    if "box" not in tooth:
        return MATCH_RADIUS_MM
    x0, y0, x1, y1 = tooth["box"]
    return MATCH_RADIUS_FRACTION * min(x1 - x0, y1 - y0)
