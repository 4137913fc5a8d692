"""The range of each measure over a model's training images, stored as `inputs.json` in its directory.

The ranges depend on the training data only, not on the weights.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from dentpipe.quality.findings import QualityFinding
from dentpipe.quality.measures import MEASURES, RANGE_CHECKED_MEASURES

INPUT_RANGES_FILE = "inputs.json"
MIN_SCAN_COUNT = 10
"""The minimum sample size for a new range."""
RANGE_MARGIN = 0.75
"""The tolerance beyond the range, as a fraction of its width; augmentation covers it."""

InputRanges = dict[str, list[float]]


def read_input_ranges(model_directory: Path) -> InputRanges:
    """Return {measure: [low, high]}, or {} if the model has no ranges file."""
    path = model_directory / INPUT_RANGES_FILE
    return json.loads(path.read_text()) if path.exists() else {}


def write_input_ranges(
    model_directory: Path, scans: Sequence[Mapping[str, float]], parent_directory: Path | None = None
) -> None:
    """Write the 1st to 99th percentiles of the measures in `scans`, united with the parent's ranges."""
    ranges = read_input_ranges(parent_directory) if parent_directory else {}
    for name in RANGE_CHECKED_MEASURES:
        values = [scan[name] for scan in scans if name in scan]
        if values and (name in ranges or len(values) >= MIN_SCAN_COUNT):
            bounds = [*np.percentile(values, [1, 99]).round(4).tolist(), *ranges.get(name, [])]
            ranges[name] = [min(bounds), max(bounds)]
    if ranges:
        (model_directory / INPUT_RANGES_FILE).write_text(json.dumps(ranges) + "\n")


def check_input_range(
    measures: Mapping[str, float], model: str, ranges: InputRanges
) -> Iterator[QualityFinding]:
    if not ranges:
        yield QualityFinding("unfamiliar", f"The {model} model has no input ranges.", failed=False)
    violations = [
        f"{MEASURES[name].title.lower()} is {measures[name]:.3g}, expected {low:.3g} to {high:.3g}"
        for name, (low, high) in ranges.items()
        if name in measures and abs(measures[name] - (low + high) / 2) > (0.5 + RANGE_MARGIN) * (high - low)
    ]
    if violations:
        yield QualityFinding("unfamiliar", f"Outside the training range of {model}: {'; '.join(violations)}.")
