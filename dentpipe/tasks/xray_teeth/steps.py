"""The pipeline step and the quality check. Loading stored teeth must not import torch."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from dentpipe.imaging.write import write_png
from dentpipe.quality.assessment import Assessment, assess_xray
from dentpipe.tasks.base import Step, StepInputs, Summary
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.tasks.teeth_base import parse_teeth, relabel_mask
from dentpipe.teeth.overview import draw_overview
from dentpipe.teeth.result import View, XrayTeeth, XrayTooth

if TYPE_CHECKING:
    from dentpipe.tasks.xray_teeth.model import XrayTeethModel


class XrayTeethStep(Step[XrayTeeth]):
    def predict(self, model: XrayTeethModel, inputs: StepInputs) -> XrayTeeth:
        return model.predict_teeth(inputs.scan)

    def save(self, output: XrayTeeth, directory: Path) -> None:
        write_png(output.mask, directory / "teeth.png")

    def load(self, directory: Path, summary: Summary, label_map: dict[int, int]) -> XrayTeeth:
        mask = relabel_mask(np.array(Image.open(directory / "teeth.png")), label_map)
        return XrayTeeth(mask, parse_teeth(summary, XrayTooth), View(summary["view"]), summary["notes"])

    def describe(self, output: XrayTeeth) -> Summary:
        teeth = [asdict(tooth) for tooth in output.teeth]
        return {"kind": "xray", "view": output.view, "teeth": teeth, "notes": output.notes}

    def draw_previews(self, output: XrayTeeth, inputs: StepInputs) -> list[np.ndarray]:
        return [draw_overview(inputs.scan, output)]

    def to_labels(self, output: XrayTeeth) -> dict[str, Any]:
        boxes = {tooth.fdi: tooth.box for tooth in output.teeth if tooth.fdi}
        return {"teeth_mask": output.mask, "boxes": boxes} if boxes else {}  # Training needs numbered teeth.


def check_scan(inputs: StepInputs) -> Assessment:
    return assess_xray(inputs.scan, inputs[TEETH_STEP])
