"""What the caries models return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Lesion:
    fdi: int | None
    """None when its tooth has no number."""
    tooth_label: int
    """Its tooth's value in the tooth mask."""
    box: tuple[int, int, int, int]
    """x0, y0, x1, y1 in pixels."""
    area_px: int
    area_mm2: float | None
    """None when the image's spacing is not known."""
    tooth_share: float
    """The lesion's area over that of the tooth with its lesions."""
    confidence: float


@dataclass(frozen=True, eq=False)
class Caries:
    mask: np.ndarray
    """bool, of the image's size."""
    lesions: list[Lesion]
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """What the method says about this image, ready for JSON."""
