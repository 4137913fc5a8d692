"""The measures and quality findings of one scan and its predicted teeth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.quality.anatomy import check_anatomy
from dentpipe.quality.findings import QualityFinding, format_tooth_numbers
from dentpipe.quality.image import measure_cbct, measure_xray
from dentpipe.quality.layout import ToothLayout, compute_cbct_layout, compute_xray_layout
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.result import CbctTeeth, Tooth, XrayTeeth

if TYPE_CHECKING:  # Importing scipy.optimize would slow down X-ray processing.
    from dentpipe.teeth.trough import Trough


class ImageLimits(NamedTuple):
    spacing_mm: float
    sharpness: float
    noise: float


CBCT_LIMITS = ImageLimits(spacing_mm=0.7, sharpness=1.36, noise=0.12)
XRAY_LIMITS = ImageLimits(spacing_mm=0.45, sharpness=1.3, noise=0.08)
MAX_LISTED_TEETH = 8
MAX_TRUNCATED_TEETH = 2
MIN_JAW_COVERAGE = 0.75
LOW_CONFIDENCE, MAX_LOW_CONFIDENCE_FRACTION = 0.4, 0.5
"""The threshold of low confidence, and the maximum fraction of teeth below it."""


@dataclass(frozen=True)
class Assessment:
    measures: dict[str, float]
    findings: list[QualityFinding]


def assess_cbct(scan: Volume, teeth: CbctTeeth, troughs: dict[Jaw, Trough]) -> Assessment:
    layout = compute_cbct_layout(scan, teeth, troughs)
    assessment = _run_checks(measure_cbct(scan, teeth), CBCT_LIMITS, teeth.teeth, layout)
    if metal_teeth := [tooth.fdi for tooth in teeth.teeth if tooth.metal and tooth.fdi]:
        description = (
            format_tooth_numbers(metal_teeth)
            if len(metal_teeth) <= MAX_LISTED_TEETH
            else f"{len(metal_teeth)} teeth"
        )
        message = f"There is metal in {description}; streak artifacts can affect adjacent masks."
        assessment.findings.append(QualityFinding("metal", message, metal_teeth, failed=False))
    return assessment


def assess_xray(scan: Radiograph, teeth: XrayTeeth) -> Assessment:
    return _run_checks(measure_xray(scan, teeth), XRAY_LIMITS, teeth.teeth, compute_xray_layout(scan, teeth))


def _run_checks(
    measures: dict[str, float], limits: ImageLimits, teeth: Sequence[Tooth], layout: ToothLayout
) -> Assessment:
    findings = [*_check_image_quality(measures, limits), *_check_field_of_view(layout)]
    findings += [*check_anatomy(layout), *_check_confidence(teeth)]
    measures = measures | {"teeth": len(teeth)}
    if teeth:
        measures["confidence"] = np.mean([tooth.confidence for tooth in teeth]).item()
    return Assessment(measures, findings)


def _check_image_quality(measures: dict[str, float], limits: ImageLimits) -> Iterator[QualityFinding]:
    if (spacing := measures.get("spacing_mm", 0)) > limits.spacing_mm:
        yield QualityFinding("spacing", f"Spacing is {spacing:.2f} mm; the maximum is {limits.spacing_mm}.")
    if (sharpness := measures.get("sharpness", np.inf)) < limits.sharpness:
        yield QualityFinding("blur", f"Sharpness is {sharpness:.2f}; the minimum is {limits.sharpness}.")
    if (noise := measures.get("noise", 0)) > limits.noise:
        message = f"Noise is {noise:.0%} of the tooth contrast; the maximum is {limits.noise:.0%}."
        yield QualityFinding("noise", message)


def _check_field_of_view(layout: ToothLayout) -> Iterator[QualityFinding]:
    if not layout.is_full_dentition:
        return
    if truncated_teeth := sorted(fdi for fdi, position in layout.positions.items() if position.is_truncated):
        message = f"The field of view truncates {format_tooth_numbers(truncated_teeth)}."
        is_failure = sum(fdi % 10 < 8 for fdi in truncated_teeth) > MAX_TRUNCATED_TEETH
        yield QualityFinding("field_of_view", message, failed=is_failure)
    for jaw, coverage in layout.jaw_coverage.items():
        if coverage < MIN_JAW_COVERAGE:
            yield QualityFinding(
                "field_of_view", f"The field of view covers {coverage:.0%} of the {jaw} jaw."
            )


def _check_confidence(teeth: Sequence[Tooth]) -> Iterator[QualityFinding]:
    low_count = sum(tooth.confidence < LOW_CONFIDENCE for tooth in teeth)
    if not teeth:
        yield QualityFinding("no_teeth", "No teeth were detected.")
    elif low_count > max(MAX_LOW_CONFIDENCE_FRACTION * len(teeth), 1):
        message = f"{low_count} of {len(teeth)} teeth have a confidence below {LOW_CONFIDENCE}."
        yield QualityFinding("low_confidence", message)
