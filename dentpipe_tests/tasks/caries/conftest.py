import numpy as np
import pytest

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.teeth.fdi import ToothType
from dentpipe.teeth.result import View, XrayTeeth, XrayTooth


@pytest.fixture(scope="session")
def draw_molars():
    """Draws 47, 46, 36 and an unnumbered tooth as 50x120 blocks from x = 40, 100, 160, 220 and y = 80."""

    def draw(zoom=1, view=View.PANORAMIC, spacing=None, cavity=None):
        mask, teeth = np.zeros((300 * zoom, 400 * zoom), np.uint8), []
        for label, left in ((47, 40), (46, 100), (36, 160), (101, 220)):
            x0, y0, x1, y1 = box = tuple(zoom * side for side in (left, 80, left + 50, 200))
            mask[y0:y1, x0:x1] = label
            fdi = label if label < 100 else None
            teeth.append(XrayTooth(label=label, fdi=fdi, type=ToothType.MOLAR, confidence=0.9, box=box))
        image = np.where(mask, 190, 40) + np.linspace(0, 30, mask.shape[1])
        if cavity:
            image[cavity] = 70
        image += np.random.default_rng(0).normal(0, 3, mask.shape)
        return Radiograph(image.astype(np.uint8), spacing), XrayTeeth(mask, teeth, view, [])

    return draw
