import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.tasks.caries.lesions import assign_regions_to_teeth, measure_lesions
from dentpipe.tasks.caries.result import Lesion


def extract_lesions(teeth, *boxes, spacing=None):
    mask = np.zeros(teeth.mask.shape, bool)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = True
    candidates = assign_regions_to_teeth(mask, teeth)
    return measure_lesions(candidates, [0.8] * len(candidates), teeth, spacing)


def test_lesion_has_tooth_box_and_areas(draw_molars):
    assert extract_lesions(draw_molars()[1], (170, 90, 190, 105), spacing=(0.1, 0.2)) == [
        Lesion(
            fdi=36,
            tooth_label=36,
            box=(170, 90, 190, 105),
            area_px=300,
            area_mm2=6,
            tooth_share=0.05,
            confidence=0.8,
        )
    ]


@pytest.mark.parametrize(
    ("box", "expected_labels"),
    [
        pytest.param((110, 65, 130, 75), [46], id="a cavity just outside the mask"),
        pytest.param((110, 20, 130, 40), [], id="far from every tooth"),
        pytest.param((140, 90, 170, 100), [36, 46], id="evenly across a contact"),
        pytest.param((120, 90, 162, 100), [46], id="just touching the neighbour"),
        pytest.param((230, 90, 240, 100), [101], id="on a tooth without a number"),
    ],
)
def test_region_is_assigned_to_nearest_teeth(draw_molars, box, expected_labels):
    assert sorted(lesion.tooth_label for lesion in extract_lesions(draw_molars()[1], box)) == expected_labels


def test_lesion_outside_mask_adds_to_tooth_area(draw_molars):
    (lesion,) = extract_lesions(draw_molars()[1], (100, 50, 150, 80))
    assert (lesion.tooth_share, lesion.area_mm2) == (0.2, None)


@given(st.integers(40, 260), st.integers(80, 190), st.integers(12, 200), st.integers(1, 100))
def test_splitting_region_between_teeth_preserves_area(draw_molars, x, y, width, height):
    lesions = extract_lesions(draw_molars()[1], (x, y, x + width, y + height))
    assert sum(lesion.area_px for lesion in lesions) == min(width, 400 - x) * height
    assert all(0 <= lesion.tooth_share <= 1 for lesion in lesions)
