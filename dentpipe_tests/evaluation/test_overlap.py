import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from medpy.metric import binary
from scipy import ndimage

from dentpipe.evaluation.overlap import compute_overlap_metrics, compute_surface_distances


@given(st.integers(0, 2**31), st.sampled_from([(30, 24), (12, 16, 14)]))
def test_values_equal_medpy(seed, shape):
    rng = np.random.default_rng(seed)
    noise_fields = (ndimage.gaussian_filter(rng.normal(size=shape), 2) for _ in range(2))
    predicted_mask, ground_truth = (
        noise_field > np.quantile(noise_field, 0.7) for noise_field in noise_fields
    )
    spacing = rng.uniform(0.1, 1, len(shape)).tolist()
    assert compute_overlap_metrics(predicted_mask, ground_truth) | compute_surface_distances(
        predicted_mask, ground_truth, spacing
    ) == pytest.approx(
        {
            "precision": binary.precision(predicted_mask, ground_truth),
            "recall": binary.recall(predicted_mask, ground_truth),
            "dice": binary.dc(predicted_mask, ground_truth),
            "hausdorff": binary.hd(predicted_mask, ground_truth, spacing),
            "hd95": binary.hd95(predicted_mask, ground_truth, spacing),
            "assd": binary.assd(predicted_mask, ground_truth, spacing),
        }
    )


def test_identical_masks_have_zero_distance():
    mask = np.eye(4, dtype=bool)
    assert compute_surface_distances(mask, mask, (1, 1)) == {"hausdorff": 0, "hd95": 0, "assd": 0}


def test_empty_mask_scores_zero_and_has_no_distances():
    empty_mask, full_mask = np.zeros((3, 3), bool), np.ones((3, 3), bool)
    assert compute_overlap_metrics(empty_mask, full_mask) == {"precision": 0, "recall": 0, "dice": 0}
    assert compute_surface_distances(empty_mask, full_mask, (1, 1)) == {}
