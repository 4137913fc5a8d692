"""The `caries` model: one of two methods, and what they share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dentpipe.errors import DentpipeError
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.networks.bundle import read_config
from dentpipe.tasks.caries.fcm_pipeline import FcmPipeline
from dentpipe.tasks.caries.lesions import assign_regions_to_teeth, measure_lesions
from dentpipe.tasks.caries.result import Caries
from dentpipe.tasks.caries.unet import UNetCariesModel
from dentpipe.teeth.crop import CropTransform
from dentpipe.teeth.result import View, XrayTeeth

INTRAORAL_NOTE = "This caries model was not validated on intraoral images."
NO_TEETH_NOTE = "No teeth were found, so caries detection was skipped."


class CariesMethod(Protocol):
    def predict_confidence(
        self, radiograph: Radiograph, teeth: XrayTeeth, crop: CropTransform
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return a map of the image's shape, 0 outside lesions, and the details for `teeth.json`."""


@dataclass(frozen=True)
class CariesModel:
    method: CariesMethod

    def predict_caries(self, radiograph: Radiograph, teeth: XrayTeeth) -> Caries:
        mask = np.zeros(radiograph.pixels.shape, bool)
        if not teeth.teeth:
            return Caries(mask, [], [NO_TEETH_NOTE])
        confidence, details = self.method.predict_confidence(
            radiograph, teeth, CropTransform.from_teeth(teeth)
        )
        candidates = assign_regions_to_teeth(confidence > 0, teeth)
        for candidate in candidates:
            mask[candidate.pixels] = True
        confidences = [float(confidence[candidate.pixels].max()) for candidate in candidates]
        lesions = measure_lesions(candidates, confidences, teeth, radiograph.spacing)
        has_intraoral_settings = (
            isinstance(self.method, UNetCariesModel) and self.method.has_intraoral_settings
        )
        is_unvalidated = teeth.view is View.INTRAORAL and not has_intraoral_settings
        return Caries(mask, lesions, [INTRAORAL_NOTE] if is_unvalidated else [], details)


def load_caries_model(directory: Path) -> CariesModel:
    config = read_config(directory)
    match config.get("method"):
        case UNetCariesModel.NAME:
            return CariesModel(UNetCariesModel.load(directory))
        case FcmPipeline.NAME:
            return CariesModel(FcmPipeline(**config["settings"]))
    raise DentpipeError(
        f"Expected a caries model with method '{UNetCariesModel.NAME}' or '{FcmPipeline.NAME}'; "
        f"got {config.get('method')!r}."
    )
