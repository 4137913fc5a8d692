"""Self-training: predicted masks become labels, numbered by one annotated point per tooth."""

from collections.abc import Mapping

import numpy as np

from dentpipe.errors import DentpipeError
from dentpipe.evaluation.teeth import find_label_at_point
from dentpipe.imaging.volume import Volume
from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.teeth.fdi import FIRST_UNNUMBERED


def create_pseudo_labels(
    model: CbctTeethModel, scan: Volume, points: Mapping[int, tuple[float, float, float]]
) -> CbctCase:
    """Return a model-labelled case. Predicted teeth that contain no point are unnumbered.

    Raises DentpipeError unless each point lies in a distinct mask, which excludes missed and merged teeth.
    """
    prediction = model.predict_teeth(scan, model.compute_panoramas(scan, trust_orientation=True))
    label_map = np.zeros(256, np.uint8)
    for fdi, point in points.items():
        label = find_label_at_point(prediction.mask, point)
        if not label:
            raise DentpipeError(f"No predicted tooth contains the point of FDI {fdi}.")
        if label_map[label]:
            raise DentpipeError(f"One predicted tooth contains the points of {label_map[label]} and {fdi}.")
        label_map[label] = fdi
    unmatched_labels = [tooth.label for tooth in prediction.teeth if not label_map[tooth.label]]
    label_map[unmatched_labels] = FIRST_UNNUMBERED + np.arange(len(unmatched_labels))
    return CbctCase(scan, Volume(label_map[prediction.mask.voxels], scan.affine))
