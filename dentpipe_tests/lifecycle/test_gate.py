import pytest

from dentpipe.lifecycle.gate import Evaluation, Gate, MetricComparison


def make_comparison(low, high, patients=20, dimension="overall", gated=True):
    means = {f"{side}_{part}": 0.5 for side in ("champion", "challenger") for part in ("mean", "low", "high")}
    difference = {"difference": 0, "difference_low": low, "difference_high": high, "p_value": 1}
    names = {"dimension": dimension, "subgroup": "x", "metric": "dice"}
    return MetricComparison(**names, gated=gated, patient_count=patients, **means, **difference)


def run_gate(gate, rows, seconds):
    names = {
        "id": "",
        "at": "",
        "model": "caries",
        "challenger": 2,
        "champion": 1,
        "cohorts": [],
        "basis": "",
    }
    return gate.run_checks(
        Evaluation(**names, scans=0, comparisons=rows, champion_seconds=1, challenger_seconds=seconds)
    )


@pytest.mark.parametrize(
    ("rows", "seconds", "failed"),
    [
        ([make_comparison(-0.009, 0)], 2, []),
        ([make_comparison(0.1, 0.2, patients=19)], 1, ["patients"]),
        ([make_comparison(-0.01, 0.3)], 1, ["main metric"]),
        ([make_comparison(None, None, patients=1)], 1, ["patients", "main metric"]),
        ([make_comparison(0, 0.1), make_comparison(-0.3, -0.011, 5, "scanner")], 1, ["subgroups"]),
        ([make_comparison(0, 0.1), make_comparison(-0.3, -0.009, 5, "scanner")], 1, []),
        ([make_comparison(0, 0.1), make_comparison(-0.3, -0.2, 4, "scanner")], 1, []),
        ([make_comparison(0, 0.1), make_comparison(-0.3, -0.2, gated=False)], 1, []),
        ([make_comparison(0, 0.1)], 2.1, ["speed"]),
        ([make_comparison(0, 0.1)], None, ["speed"]),
    ],
)
def test_each_check_fails_independently(rows, seconds, failed):
    assert [check.name for check in run_gate(Gate(), rows, seconds) if not check.passed] == failed


def test_failure_reports_the_values_and_limits_are_configurable():
    rows = [make_comparison(-0.04, 0.1, patients=12), make_comparison(-0.3, -0.02, 6, "scanner")]
    text = "\n".join(map(str, run_gate(Gate(), rows, 3)))
    assert all(part in text for part in ("12 unseen", "-0.040 to +0.100", "scanner x", "3.0 times"))
    assert all(check.passed for check in run_gate(Gate(10, 0.05, 3), rows, 3))
