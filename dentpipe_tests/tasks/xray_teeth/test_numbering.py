import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.tasks.xray_teeth.numbering import number_teeth
from dentpipe.teeth.detector import Detections
from dentpipe.teeth.fdi import ALL_NUMBERS, PERMANENT_NUMBERS, is_primary, to_permanent
from dentpipe.teeth.numbering import CROWN_WIDTHS_MM

CENTERS = np.concatenate(
    [np.cumsum(w[::-1] + w) - np.divide(w[::-1] + w, 2) for w in CROWN_WIDTHS_MM.values()]
)


def create_detections(numbers, primary):
    indices = [PERMANENT_NUMBERS.index(to_permanent(fdi)) for fdi in numbers]
    boxes = np.array([(x - 3, 0, x + 3, 20) for x in CENTERS[indices]])
    types = np.full((len(numbers), 4), 0.25)
    return Detections(boxes, np.full(len(numbers), 0.9), types, np.eye(32)[indices], np.array(primary, float))


@given(st.permutations(ALL_NUMBERS), st.integers(40, 52))
def test_primary_teeth_and_successors_keep_their_numbers(numbers, tooth_count):
    expected = numbers[:tooth_count]
    assert number_teeth(create_detections(expected, list(map(is_primary, expected))))[0] == expected


def test_possibly_primary_tooth_gets_no_permanent_number():
    numbers, confidence = number_teeth(create_detections([46, 45, 44], [0, 0.35, 0]))
    assert numbers == [46, 85, 44]
    assert confidence[1] <= 0.35


def test_primary_tooth_gets_no_position_above_5():
    numbers, _ = number_teeth(create_detections([47, 46, 44], [0, 1, 0]))
    assert numbers[1] in (None, *range(81, 86), *range(71, 76))
