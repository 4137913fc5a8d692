import numpy as np
import pytest

from dentpipe.evaluation.comparison import bootstrap_mean, compare, compare_paired, estimate


def test_bootstrap_interval_approximates_normal_interval():
    values = np.random.default_rng(0).normal(0.9, 0.05, 200)
    result = bootstrap_mean(values)
    assert result.mean == pytest.approx(values.mean())
    assert result.high - result.low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)


def test_bootstrap_weights_patients_equally():
    result = bootstrap_mean([1, 1, 1, 0], ["a", "a", "a", "b"])
    assert (result.mean, result.patients) == (0.5, 2)


def test_single_patient_interval_is_nan():
    assert np.isnan(bootstrap_mean([0.8, 0.9], ["a", "a"]).low)


def test_compare_paired_returns_exact_p_value():
    result = compare_paired([0.5] * 6, [0.51, 0.52, 0.53, 0.54, 0.55, 0.56])
    assert result.p_value == pytest.approx(2 / 2**6)
    assert 0 < result.difference.low < 0.035 < result.difference.high


def test_identical_values_have_p_value_one():
    result = compare_paired([0.5, 0.7], [0.5, 0.7])
    assert (result.p_value, result.difference.mean) == (1, 0)


def test_documented_names_are_deterministic():
    values = [0.1, 0.5, 0.6, 0.9]
    assert estimate(values) == bootstrap_mean(values) == compare([0] * 4, values).difference
