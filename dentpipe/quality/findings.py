"""Per-scan quality checks, their rules and their findings."""

from dataclasses import dataclass, field
from enum import StrEnum


class QualityCheck(StrEnum):
    SCAN_QUALITY = "scan_quality"
    ARCH_FIT = "arch_fit"
    ANATOMY = "anatomy"
    CONFIDENCE = "confidence"
    FAMILIAR_INPUT = "familiar_input"


CHECK_DESCRIPTIONS = {
    QualityCheck.SCAN_QUALITY: "Spacing, sharpness, noise and field of view are within their limits.",
    QualityCheck.ARCH_FIT: "The teeth of each jaw lie on a smooth arch.",
    QualityCheck.ANATOMY: "Tooth order, sizes and left-right symmetry are plausible.",
    QualityCheck.CONFIDENCE: "Teeth were detected, most of them with high confidence.",
    QualityCheck.FAMILIAR_INPUT: "The image measures are within the training range of each model.",
}

RULE_CHECKS = {
    "spacing": QualityCheck.SCAN_QUALITY,
    "field_of_view": QualityCheck.SCAN_QUALITY,
    "metal": QualityCheck.SCAN_QUALITY,
    "noise": QualityCheck.SCAN_QUALITY,
    "blur": QualityCheck.SCAN_QUALITY,
    "arch": QualityCheck.ARCH_FIT,
    "order": QualityCheck.ANATOMY,
    "symmetry": QualityCheck.ANATOMY,
    "size": QualityCheck.ANATOMY,
    "no_teeth": QualityCheck.CONFIDENCE,
    "low_confidence": QualityCheck.CONFIDENCE,
    "unfamiliar": QualityCheck.FAMILIAR_INPUT,
}


@dataclass(frozen=True)
class QualityFinding:
    rule: str
    message: str
    teeth: list[int] = field(default_factory=list)
    """The affected FDI numbers, as predicted."""
    failed: bool = True
    """False for an informational finding, which fails no check."""

    @property
    def signature(self) -> str:
        """A model-independent key of the finding, so that its review stays valid after a promotion."""
        return " ".join([self.rule, *map(str, self.teeth)])


def format_tooth_numbers(numbers: list[int]) -> str:
    *leading_numbers, last_number = map(str, numbers)
    return f"{', '.join(leading_numbers)} and {last_number}" if leading_numbers else last_number
