from dataclasses import replace

import numpy as np

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.tasks.caries.lesions import assign_regions_to_teeth, measure_lesions
from dentpipe.tasks.caries.overview import draw_overview
from dentpipe.tasks.caries.result import Caries
from dentpipe.teeth import overview
from dentpipe.teeth.overview import BACKGROUND_COLOR, GAP, LESION_COLOR, LINE_HEIGHT, PRIMARY_BADGE_COLOR


def make_caries(teeth, *windows):
    mask = np.zeros(teeth.mask.shape, bool)
    for window in windows:
        mask[window] = True
    candidates = assign_regions_to_teeth(mask, teeth)
    return Caries(mask, measure_lesions(candidates, [0.9] * len(candidates), teeth, None))


def test_lesion_adds_contour_and_close_up(draw_molars):
    radiograph, teeth = draw_molars()
    negative = draw_overview(radiograph, teeth, make_caries(teeth))
    positive = draw_overview(radiograph, teeth, make_caries(teeth, np.s_[90:100, 170:180]))
    assert not (negative == LESION_COLOR).all(2).any()
    assert (positive == LESION_COLOR).all(2).any()
    assert len(positive) > len(negative)


def test_lesion_count_is_omitted_without_caries_prediction(draw_molars):
    radiograph, teeth = draw_molars()
    teeth_only = overview.draw_overview(radiograph, teeth)
    negative = draw_overview(radiograph, teeth, make_caries(teeth))
    header_height = LINE_HEIGHT + 2 * GAP
    np.testing.assert_array_equal(teeth_only[header_height:], negative[header_height:])
    assert (teeth_only[:header_height, 200:] == BACKGROUND_COLOR).all()
    assert (negative[:header_height, 200:] != BACKGROUND_COLOR).any()


def test_pixels_outside_dentition_are_masked(draw_molars):
    radiograph, teeth = draw_molars()
    caries = make_caries(teeth, np.s_[80:90, 40:50])
    images = []
    for text_intensity in (60, 160):
        pixels = radiograph.pixels.copy()
        pixels[30:58, 10:200] = text_intensity
        images.append(draw_overview(Radiograph(pixels), teeth, caries))
    np.testing.assert_array_equal(*images)


def test_image_is_fully_masked_without_teeth(draw_molars):
    radiograph, teeth = draw_molars()
    no_teeth = replace(teeth, mask=np.zeros_like(teeth.mask), teeth=[])
    images = [
        draw_overview(Radiograph(pixels), no_teeth, make_caries(no_teeth))
        for pixels in (radiograph.pixels, teeth.mask)
    ]
    np.testing.assert_array_equal(*images)


def test_primary_tooth_has_distinct_badge(draw_molars):
    radiograph, teeth = draw_molars()
    renumbered = [replace(tooth, label=85, fdi=85) if tooth.fdi == 46 else tooth for tooth in teeth.teeth]
    mixed = replace(teeth, mask=np.where(teeth.mask == 46, 85, teeth.mask), teeth=renumbered)
    images = (overview.draw_overview(radiograph, prediction) for prediction in (teeth, mixed))
    assert [(image == PRIMARY_BADGE_COLOR).all(2).any() for image in images] == [False, True]
