import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dentpipe.teeth.segmenter import CROP_SIZE, compute_crop_matrix, paste_masks, warp_image


@given(st.integers(0, 60), st.integers(0, 40), st.integers(4, 40), st.integers(6, 60))
def test_crop_and_paste_round_trip(x, y, width, height):
    mask = np.zeros((100, 100), np.float32)
    mask[y : y + height, x : x + width] = 1
    box = np.array([x, y, x + width, y + height], float)
    logits = warp_image(mask[None], compute_crop_matrix(box), CROP_SIZE) - 0.5
    assert (paste_masks(logits, box[None], [11], mask.shape) != 11 * mask).sum() <= 4


def test_paste_masks_prefers_higher_logit_and_drops_small_components():
    logits = np.full((2, *CROP_SIZE[::-1]), -1, np.float32)
    logits[0, 10:80, 10:50], logits[1, 10:80, 10:50], logits[0, 88:, :6] = 5, 2, 5
    boxes = np.array([[20.0, 20, 60, 90], [40, 20, 80, 90]])
    mask = paste_masks(logits, boxes, [11, 21], (120, 120))
    assert mask[50, [30, 50, 70]].tolist() == [11, 11, 21]
    assert not mask[92:].any()
