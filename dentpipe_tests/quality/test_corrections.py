import pytest
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.quality.corrections import Correction, compute_label_changes, get_tooth_center, relabel_summary


def make_tooth_rows(*labels, shift=0):
    return [
        {"label": label, "fdi": label if label < 100 else None, "type": "incisor", "box": [x, 0, x + 20, 60]}
        for index, label in enumerate(labels)
        for x in [20 * index + shift]
    ]


@pytest.mark.parametrize(
    ("numbers", "changes"),
    [
        ({0: 13}, {12: 13}),
        ({0: 11, 1: 12}, {12: 11, 11: 12}),
        ({2: 11}, {101: 11, 11: 102}),
        ({1: None}, {11: 102}),
        ({0: 12, 2: None}, {}),
    ],
)
def test_compute_label_changes(numbers, changes):
    teeth = make_tooth_rows(12, 11, 101)
    assert (
        compute_label_changes(
            teeth, [Correction(get_tooth_center(teeth[index]), fdi) for index, fdi in numbers.items()]
        )
        == changes
    )


def test_correction_matches_only_a_tooth_within_the_radius():
    corrections = [Correction(get_tooth_center(make_tooth_rows(12, 11)[1]), 21)]
    assert compute_label_changes(make_tooth_rows(14, 13, shift=4), corrections) == {13: 21}
    assert compute_label_changes(make_tooth_rows(12), corrections) == {}


def test_relabel_summary_updates_lesions_and_types():
    summary = relabel_summary(
        {"teeth": make_tooth_rows(12), "lesions": [{"tooth_label": 12, "fdi": 12}]}, {12: 13}
    )
    assert (summary["teeth"][0]["type"], summary["lesions"]) == ("canine", [{"tooth_label": 13, "fdi": 13}])


@given(
    st.lists(
        st.tuples(st.integers(0, 100), st.sampled_from([None, 11, 12, 13, 21])), unique_by=lambda t: t[1]
    )
)
def test_corrected_labels_are_unique(corrections):
    teeth = make_tooth_rows(13, 12, 101, 11)
    changes = compute_label_changes(teeth, [Correction([x, 30], fdi) for x, fdi in corrections])
    assert len({changes.get(tooth["label"], tooth["label"]) for tooth in teeth}) == len(teeth)


def test_correction_to_primary_number_keeps_successor():
    teeth = make_tooth_rows(46, 45)
    changes = compute_label_changes(teeth, [Correction(get_tooth_center(teeth[0]), 85)])
    rows = relabel_summary({"teeth": teeth}, changes)["teeth"]
    assert [(row["fdi"], row["type"]) for row in rows] == [(85, "molar"), (45, "incisor")]


def test_relabel_summary_updates_any_table_and_nothing_else():
    summary = {"spots": [{"tooth_label": 12, "type": "dark"}], "notes": ["label"], "seconds": 12}
    expected = summary | {"spots": [{"tooth_label": 13, "type": "dark", "fdi": 13}]}
    assert relabel_summary(summary, {12: 13}) == expected
