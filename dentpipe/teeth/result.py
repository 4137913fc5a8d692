"""Output records of the tooth models."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from dentpipe.imaging.volume import Volume
from dentpipe.teeth.fdi import ToothType


@dataclass(frozen=True, kw_only=True)
class Tooth:
    label: int
    """The value in the mask: the FDI number, or FIRST_UNNUMBERED and above for an unnumbered tooth."""
    fdi: int | None
    type: ToothType
    confidence: float


@dataclass(frozen=True, kw_only=True)
class CbctTooth(Tooth):
    centroid_mm: tuple[float, float, float]
    """In LPS coordinates."""
    volume_mm3: float
    length_mm: float
    metal: bool


@dataclass(frozen=True, kw_only=True)
class XrayTooth(Tooth):
    box: tuple[int, int, int, int]
    """x0, y0, x1, y1 in pixels."""


@dataclass(frozen=True, eq=False)
class CbctTeeth:
    mask: Volume
    """uint8 labels on the grid of the scan."""
    teeth: list[CbctTooth]
    notes: list[str]


class View(StrEnum):
    PANORAMIC = "panoramic"
    PARTIAL = "partial"
    """A crop of a panoramic X-ray."""
    INTRAORAL = "intraoral"


@dataclass(frozen=True, eq=False)
class XrayTeeth:
    mask: np.ndarray
    """uint8 labels with the shape of the image."""
    teeth: list[XrayTooth]
    view: View
    notes: list[str]
