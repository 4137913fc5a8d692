"""Mask everything outside the dentition, where an image can show a face or a burnt-in name."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume

MARGIN_MM = 3.0
MARGIN_FRACTION = 0.03  # Of an X-ray's height.


def mask_outside_dentition(scan: Volume | Radiograph, teeth: np.ndarray) -> Volume | Radiograph:
    """Return `scan` with its minimum value outside the padded bounding box of the non-zero `teeth`."""
    if isinstance(scan, Volume):
        return Volume(_mask_outside_box(scan.voxels, teeth, np.ceil(MARGIN_MM / scan.spacing)), scan.affine)
    margins = np.full(2, MARGIN_FRACTION * len(scan.pixels))
    return replace(scan, pixels=_mask_outside_box(scan.pixels, teeth, margins))


def _mask_outside_box(values: np.ndarray, teeth: np.ndarray, margins: np.ndarray) -> np.ndarray:
    masked_values = np.full(values.shape, values.min(), values.dtype)
    for bounding_box in ndimage.find_objects((teeth > 0).view(np.uint8)):
        axis_margins = zip(bounding_box, margins.astype(int), strict=True)
        box = tuple(slice(max(axis.start - margin, 0), axis.stop + margin) for axis, margin in axis_margins)
        masked_values[box] = values[box]
    return masked_values
