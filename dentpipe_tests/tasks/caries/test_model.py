from dataclasses import replace

import numpy as np
import pytest

from dentpipe.errors import DentpipeError
from dentpipe.tasks.caries.model import INTRAORAL_NOTE, NO_TEETH_NOTE, load_caries_model
from dentpipe.tasks.caries.unet import ViewSettings
from dentpipe.teeth.result import View


@pytest.fixture(scope="module", params=["caries", "caries-fcm"])
def model(request, models):
    return load_caries_model(models / request.param)


@pytest.mark.parametrize(("name", "expected"), [("caries", []), ("caries-fcm", [INTRAORAL_NOTE])])
def test_model_without_intraoral_settings_adds_note(models, name, expected, draw_molars):
    model = load_caries_model(models / name)
    assert model.predict_caries(*draw_molars(view=View.INTRAORAL)).notes == expected
    assert model.predict_caries(*draw_molars(view=View.PARTIAL)).notes == []


def test_no_teeth_give_no_lesions(model, draw_molars):
    radiograph, teeth = draw_molars(cavity=np.s_[95:115, 170:190])
    caries = model.predict_caries(radiograph, replace(teeth, mask=np.zeros_like(teeth.mask), teeth=[]))
    assert (caries.mask.shape, caries.mask.any(), caries.notes) == ((300, 400), False, [NO_TEETH_NOTE])


def test_load_rejects_config_of_other_model(tmp_path):
    (tmp_path / "config.json").write_text('{"model": "xray-teeth"}')
    with pytest.raises(DentpipeError, match="Expected a caries model"):
        load_caries_model(tmp_path)


def test_filter_keeps_whole_region_with_confident_peak():
    probabilities = np.array([[0.1, 0.5, 0.9, 0.2, 0.6, 0.6]])
    assert ViewSettings(0.4, 0.8).filter_probabilities(probabilities).tolist() == [[0, 0.5, 0.9, 0, 0, 0]]
