from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from dentpipe.teeth.crop import CropTransform


def test_crop_shape_is_independent_of_resolution(draw_molars):
    shapes = []
    for zoom in (1, 4):
        radiograph, teeth = draw_molars(zoom)
        shapes.append(CropTransform.from_teeth(teeth).crop_image(radiograph.normalize_intensity()).shape)
    assert shapes[0] == pytest.approx(shapes[1], rel=0.02)


@pytest.mark.parametrize("zoom", [1, 2, 5])
def test_crop_and_paste_preserve_centroid(draw_molars, zoom):
    _, teeth = draw_molars(zoom)
    crop, mask = CropTransform.from_teeth(teeth), np.zeros(teeth.mask.shape, np.float32)
    mask[90 * zoom : 100 * zoom, 240 * zoom : 255 * zoom] = 1
    restored = crop.paste_values(crop.crop_image(mask), mask.shape)
    assert center_of_mass(restored) == pytest.approx(center_of_mass(mask), abs=0.2)


def test_horizontal_teeth_are_transposed_and_restored(draw_molars):
    radiograph, teeth = draw_molars(cavity=np.s_[95:115, 170:190])
    transposed_teeth = [replace(tooth, box=tuple(np.take(tooth.box, [1, 0, 3, 2]))) for tooth in teeth.teeth]
    upright, transposed = (
        CropTransform.from_teeth(teeth),
        CropTransform.from_teeth(replace(teeth, mask=teeth.mask.T, teeth=transposed_teeth)),
    )
    image = radiograph.normalize_intensity()
    cropped = upright.crop_image(image)
    np.testing.assert_allclose(transposed.crop_image(image.T), cropped, atol=0.01)
    np.testing.assert_allclose(
        transposed.paste_values(cropped, image.T.shape).T,
        upright.paste_values(cropped, image.shape),
        atol=0.01,
    )
