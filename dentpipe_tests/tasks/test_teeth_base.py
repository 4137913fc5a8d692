import pytest

from dentpipe.evaluation.score import Score
from dentpipe.tasks.teeth_base import has_missing_teeth
from dentpipe.teeth.fdi import PERMANENT_NUMBERS


@pytest.mark.parametrize(
    ("replacements", "expected"), [({}, False), ({18: None}, False), ({45: 85}, False), ({45: None}, True)]
)
def test_third_molars_and_successors_of_primary_teeth_are_not_missing(replacements, expected):
    summary = {"teeth": [{"fdi": replacements.get(fdi, fdi)} for fdi in PERMANENT_NUMBERS]}
    assert has_missing_teeth(summary, []) == expected


def test_labels_take_precedence_over_the_prediction():
    scores = [Score("identified", 0, fdi) for fdi in PERMANENT_NUMBERS]
    assert not has_missing_teeth({"teeth": []}, scores)
