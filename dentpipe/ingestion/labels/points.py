"""Import `NAME.points.csv`, which has one LPS point inside each tooth."""

import math

import numpy as np

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.ingestion.labels.builder import LabelBuilder, build_alignment_error
from dentpipe.ingestion.schemes import LabelScheme, map_class_ids
from dentpipe.ingestion.source import LabelFile
from dentpipe.ingestion.tables import read_table
from dentpipe.teeth.fdi import PERMANENT_NUMBERS

_REMEDIATION = "Use one row per tooth with the columns fdi, x, y, z, in LPS millimetres."


def import_points(label: LabelFile, builder: LabelBuilder) -> None:
    scan = builder.volume
    try:
        table = read_table(label.file.get_local_path(), "xyz", "The points file")
    except DentpipeError as error:
        raise UnusableScanError(str(error), _REMEDIATION) from None
    builder.points = {}
    for row, cells in table:
        scheme = next((scheme for scheme in LabelScheme if scheme in cells), None)
        try:
            number, x, y, z = (_parse_number(cells[name]) for name in (scheme or "tooth", "x", "y", "z"))
        except (KeyError, ValueError):  # fmt: skip
            raise UnusableScanError(f"Points row {row} has a missing or bad number.", _REMEDIATION) from None
        fdi = map_class_ids([int(number)], {}, scheme or builder.scheme)[int(number)]
        if not fdi or number % 1 or builder.points.get(fdi, (x, y, z)) != (x, y, z):
            raise UnusableScanError(f"Points row {row} has an invalid or duplicate tooth.", _REMEDIATION)
        index = scan.to_index(np.array([x, y, z]))
        if (index < -0.5).any() or (index > np.array(scan.voxels.shape) - 0.5).any():
            raise build_alignment_error(f"the point in row {row} is outside the volume", _REMEDIATION)
        if fdi in PERMANENT_NUMBERS:
            builder.points[fdi] = (x, y, z)


def _parse_number(cell: str) -> float:
    """Coordinates are below 1,000 mm, so a comma is a decimal separator."""
    number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    if not math.isfinite(number):
        raise ValueError
    return number
