"""The pipeline step and the quality check. Loading stored lesions must not import torch."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from dentpipe.imaging.write import write_png
from dentpipe.quality.assessment import Assessment
from dentpipe.tasks.base import Step, StepInputs, Summary, parse_row
from dentpipe.tasks.caries.overview import draw_overview
from dentpipe.tasks.caries.result import Caries, Lesion
from dentpipe.tasks.caries.spec import CARIES_STEP
from dentpipe.tasks.teeth import TEETH_STEP

if TYPE_CHECKING:
    from dentpipe.tasks.caries.model import CariesModel


class CariesStep(Step[Caries]):
    def predict(self, model: CariesModel, inputs: StepInputs) -> Caries:
        return model.predict_caries(inputs.scan, inputs[TEETH_STEP])

    def save(self, output: Caries, directory: Path) -> None:
        write_png(output.mask, directory / "caries.png")

    def load(self, directory: Path, summary: Summary, label_map: dict[int, int]) -> Caries:
        mask = np.array(Image.open(directory / "caries.png")) > 0
        lesions = [Lesion(**parse_row(row)) for row in summary["lesions"]]
        return Caries(mask, lesions, summary["notes"], summary["caries_details"])

    def describe(self, output: Caries) -> Summary:
        lesions = [asdict(lesion) for lesion in output.lesions]
        return {"lesions": lesions, "notes": output.notes, "caries_details": output.details}

    def draw_previews(self, output: Caries, inputs: StepInputs) -> list[np.ndarray]:
        return [draw_overview(inputs.scan, inputs[TEETH_STEP], output)]

    def to_labels(self, output: Caries) -> dict[str, Any]:
        return {"caries": output.mask}


def check_scan(inputs: StepInputs) -> Assessment:
    teeth, lesions = inputs[TEETH_STEP].teeth, inputs[CARIES_STEP].lesions
    return Assessment({"lesions_per_tooth": len(lesions) / len(teeth)} if teeth else {}, [])
