"""The pipeline steps and the quality check. Loading stored teeth must not import torch."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dentpipe.imaging.read import read_volume
from dentpipe.imaging.write import write_nifti
from dentpipe.quality.assessment import Assessment, assess_cbct
from dentpipe.tasks.base import Step, StepInputs, Summary
from dentpipe.tasks.cbct_teeth.spec import PANORAMAS_STEP
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.tasks.teeth_base import parse_teeth, relabel_mask
from dentpipe.teeth.fdi import Jaw
from dentpipe.teeth.result import CbctTeeth, CbctTooth

if TYPE_CHECKING:
    from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
    from dentpipe.tasks.cbct_teeth.panorama import Panoramas


class PanoramasStep(Step["Panoramas"]):
    def predict(self, model: CbctTeethModel, inputs: StepInputs) -> Panoramas:
        return model.compute_panoramas(inputs.scan, trust_orientation=inputs.has_explicit_orientation)

    def save(self, output: Panoramas, directory: Path) -> None:
        output.save(directory / "panoramas.npz")

    def load(self, directory: Path, summary: Summary, label_map: dict[int, int]) -> Panoramas:
        from dentpipe.tasks.cbct_teeth.panorama import Panoramas

        return Panoramas.load(directory / "panoramas.npz")

    def draw_previews(self, output: Panoramas, inputs: StepInputs) -> list[np.ndarray]:
        return [output.get_padded_image(jaw) for jaw in Jaw]


class CbctTeethStep(Step[CbctTeeth]):
    def predict(self, model: CbctTeethModel, inputs: StepInputs) -> CbctTeeth:
        return model.predict_teeth(inputs.scan, inputs[PANORAMAS_STEP])

    def save(self, output: CbctTeeth, directory: Path) -> None:
        write_nifti(output.mask, directory / "teeth.nii.gz")

    def load(self, directory: Path, summary: Summary, label_map: dict[int, int]) -> CbctTeeth:
        mask = read_volume(directory / "teeth.nii.gz")
        mask = replace(mask, voxels=relabel_mask(mask.voxels, label_map))
        return CbctTeeth(mask, parse_teeth(summary, CbctTooth), summary["notes"])

    def describe(self, output: CbctTeeth) -> Summary:
        return {"kind": "cbct", "teeth": [asdict(tooth) for tooth in output.teeth], "notes": output.notes}

    def draw_previews(self, output: CbctTeeth, inputs: StepInputs) -> list[np.ndarray]:
        from dentpipe.tasks.cbct_teeth.overview import draw_overview

        return [draw_overview(inputs[PANORAMAS_STEP], output)]

    def to_labels(self, output: CbctTeeth) -> dict[str, Any]:
        return {"teeth_volume": output.mask}


def check_scan(inputs: StepInputs) -> Assessment:
    return assess_cbct(inputs.scan, inputs[TEETH_STEP], inputs[PANORAMAS_STEP].troughs)
