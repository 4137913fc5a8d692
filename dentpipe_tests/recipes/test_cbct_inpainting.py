import numpy as np

from dentpipe.simulation.patient import simulate_patient
from dentpipe.tasks.cbct_teeth.coarse import Channel
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.teeth.fdi import PERMANENT_ARCH, Jaw
from recipes.cbct_inpainting import inpaint_teeth


def test_inpainting_removes_labels_intensity_and_targets_of_one_jaw():
    patient = simulate_patient(9018, missing=5)
    case = CbctCase(patient.scan, patient.labels)
    inpainted_case = inpaint_teeth(case, PERMANENT_ARCH[Jaw.UPPER], np.random.default_rng(0))
    assert [remaining_tooth.label for remaining_tooth in inpainted_case.teeth] == [
        remaining_tooth.label for remaining_tooth in case.list_jaw_teeth(Jaw.LOWER)
    ]

    def get_median_intensity(jaw):
        points = np.concatenate([tooth.points for tooth in case.list_jaw_teeth(jaw)])
        indices = (
            inpainted_case.scan.to_index(points)
            .round()
            .astype(int)
            .clip(0, np.array(inpainted_case.scan.voxels.shape) - 1)
        )
        return np.median(case.normalizer.normalize_values(inpainted_case.scan.voxels[tuple(indices.T)]))

    assert get_median_intensity(Jaw.UPPER) < 0.5 < 0.9 < get_median_intensity(Jaw.LOWER)
    assert not inpainted_case.coarse_targets[Channel.UPPER].voxels.any()
    assert inpainted_case.coarse_targets[Channel.LOWER].voxels.any()
