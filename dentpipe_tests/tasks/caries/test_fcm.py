import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skfuzzy import cmeans
from sklearn.datasets import load_iris

from dentpipe.tasks.caries.fcm import fit_fuzzy_c_means

IRIS, SPECIES = load_iris(return_X_y=True)


def compute_accuracy(result):
    return (result.memberships.argmax(0) == SPECIES).mean()


def test_weighting_eliminates_iris_sepal_features():
    result = fit_fuzzy_c_means(IRIS.T, 3, weighted=True, max_iterations=100)
    assert result.weights[:2].tolist() == [0, 0]
    assert result.weights[2:] == pytest.approx([0.573, 0.427], abs=0.001)
    assert compute_accuracy(result) == pytest.approx(0.947, abs=0.0005)


def test_unweighted_accuracy_on_iris():
    assert compute_accuracy(
        fit_fuzzy_c_means(IRIS.T, 3, weighted=False, max_iterations=100)
    ) == pytest.approx(0.893, abs=0.0005)


@pytest.mark.parametrize("copies", [1, 100], ids=["one block", "several blocks"])
def test_unweighted_agrees_with_scikit_fuzzy(copies):
    points = np.tile(IRIS.T, copies) + np.random.default_rng(0).normal(0, 0.05, (4, 150 * copies))
    centers, memberships, *_ = cmeans(points, 3, 2, 1e-6, 200, seed=0)
    order = centers[:, 0].argsort()
    result = fit_fuzzy_c_means(points, 3, weighted=False, max_iterations=200)
    np.testing.assert_allclose(result.centers, centers[order], atol=1e-3)
    np.testing.assert_allclose(result.memberships, memberships[order], atol=1e-3)


def test_constant_feature_is_eliminated():
    result = fit_fuzzy_c_means(np.vstack([IRIS.T, np.full(150, 7)]), 3, weighted=True, max_iterations=100)
    assert result.weights == pytest.approx([0, 0, 0.573, 0.427, 0], abs=0.001)


@given(arrays(np.uint8, st.tuples(st.integers(1, 4), st.integers(1, 30))), st.integers(2, 4), st.booleans())
def test_memberships_and_weights_sum_to_one_on_any_points(points, cluster_count, weighted):
    result = fit_fuzzy_c_means(points / 255, cluster_count, weighted=weighted)
    assert (result.memberships >= 0).all()
    np.testing.assert_allclose(result.memberships.sum(0), 1, atol=1e-5)
    assert result.weights.sum() == pytest.approx(1)
