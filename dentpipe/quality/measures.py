"""The measures stored for each scan. All are monitored for drift."""

from typing import NamedTuple


class Measure(NamedTuple):
    title: str
    side: str
    """`input` for a measure of the image, `output` for a measure of the prediction."""


MEASURES = {
    "sharpness": Measure("Sharpness", "input"),
    "noise": Measure("Noise", "input"),
    "contrast": Measure("Contrast of teeth", "input"),
    "tooth_range": Measure("Intensity range of teeth", "input"),
    "tooth_grey": Measure("Intensity of teeth", "input"),
    "soft_grey": Measure("Intensity of soft tissue", "input"),
    "spacing_mm": Measure("Pixel size, mm", "input"),
    "teeth": Measure("Teeth detected", "output"),
    "confidence": Measure("Mean confidence", "output"),
    "lesions_per_tooth": Measure("Lesions per tooth", "output"),
}

RANGE_CHECKED_MEASURES = ("sharpness", "noise", "contrast")
"""Compared with a model's training range. The models normalize intensity and spacing themselves."""
