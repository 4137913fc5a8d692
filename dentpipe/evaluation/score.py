"""One metric value for one scan."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    metric: str
    value: float
    fdi: int | None = None
    """The FDI number for a per-tooth metric; None for a per-scan metric."""
