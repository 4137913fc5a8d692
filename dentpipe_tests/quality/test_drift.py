import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dentpipe.quality.drift import collect_measure_values, compute_drift
from dentpipe.quality.measures import MEASURES
from dentpipe.storage.files import compute_fingerprint
from dentpipe.storage.scans import ScanRecord
from dentpipe.warehouse.batches import BatchMember, DriftSource, form_batches

values = st.lists(st.integers(0, 9), min_size=1, max_size=20)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(values, values)
def test_distance_equals_scipy_ks_statistic(first, second):
    (drift,) = compute_drift(
        *(collect_measure_values([{"teeth": value} for value in sample]) for sample in (first, second))
    )
    assert drift.distance == pytest.approx(stats.ks_2samp(first, second).statistic)


@pytest.mark.parametrize(
    ("scan_count", "mean_shift", "min_alarms", "max_alarms"),
    [(20, 0, 0, 4), (20, 3, 195, 200), (5000, 0.2, 0, 0)],
)
def test_drift_fires_on_large_shifts_only(scan_count, mean_shift, min_alarms, max_alarms):
    rng = np.random.default_rng(0)

    def sample_measures(shift):
        return {name: np.sort(rng.normal(shift * (name == "noise"), 1, scan_count)) for name in MEASURES}

    trials = range(200 if scan_count < 100 else 2)
    assert (
        min_alarms
        <= sum(
            any(drift.drifted for drift in compute_drift(sample_measures(mean_shift), sample_measures(0)))
            for _ in trials
        )
        <= max_alarms
    )


def make_delivery(day, count=8, scanner="a", site="north", sound=True):
    record_fields = {
        "content_hash": "",
        "patient": "",
        "cohort": "",
        "kind": "xray",
        "format": "",
        "shape": [],
    }
    return count * [
        BatchMember(
            ScanRecord(**record_fields, site=site, scanner=scanner, batch_started_at=str(day)), {}, sound
        )
    ]


@pytest.mark.parametrize(
    ("deliveries", "resets", "expected"),
    [
        ([make_delivery(1), make_delivery(2), make_delivery(3, 7)], {}, {"a1": "a1", "a2": "a1", "a3": None}),
        ([make_delivery(1, 5), make_delivery(2, 30), make_delivery(3)], {}, {"a1": "a1", "a3": "a1"}),
        (
            [make_delivery(1, sound=False), make_delivery(2), make_delivery(3)],
            {},
            {"a1": None, "a2": "a2", "a3": "a2"},
        ),
        ([make_delivery(1), make_delivery(2, scanner="b")], {}, {"a1": "a1", "b2": "a1"}),
        ([make_delivery(1), make_delivery(1, scanner="b")], {}, {"a1": "a1", "b1": "b1"}),
        ([make_delivery(1), make_delivery(2, site="south")], {}, {"a1": "a1", "a2": "a2"}),
        (
            [make_delivery(1), make_delivery(2), make_delivery(3)],
            {"a": "2"},
            {"a1": None, "a2": "a2", "a3": "a2"},
        ),
        (
            [make_delivery(1), make_delivery(2, scanner="b"), make_delivery(3)],
            {"b": "2"},
            {"a1": "a1", "b2": "b2", "a3": "a1"},
        ),
    ],
)
def test_form_batches_assigns_expected_references(deliveries, resets, expected):
    def get_batch_name(batch):
        return batch and batch.source.scanner + batch.start

    resets = {
        compute_fingerprint(DriftSource("north", "xray", scanner)): day for scanner, day in resets.items()
    }
    batches = form_batches([member for members in deliveries for member in members], resets)
    assert {get_batch_name(batch): get_batch_name(batch.reference) for batch in batches} == expected
