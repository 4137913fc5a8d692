"""Fine-tune the pretrained `caries` model: python models/caries/recipe.py DATA START

START is the model to fine-tune; see card.md. An interrupted run resumes from its checkpoint.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dentpipe.tasks.caries.training.calibration import calibrate_model
from dentpipe.tasks.caries.training.examples import CariesExample, build_example
from dentpipe.tasks.caries.training.train import train_caries
from dentpipe.tasks.caries.unet import UNetCariesModel
from dentpipe.teeth.crop import MOLAR_WIDTH, CropTransform
from dentpipe.training.loop import Schedule
from recipes import xray_datasets as datasets
from recipes.running import RecipeOptions
from recipes.xray_datasets import VIEWS, DatasetImage, Split, draw_mask

AUXILIARY_CLASSES = {
    "filling": ["filling"],
    "crown": ["crown"],
    "root_filling": ["root filling"],
    "implant": ["implant"],
    "impacted": ["impacted tooth"],
    "periapical_lesion": ["periapical lesion"],
    "retained_root": ["root piece", "retained root"],
    "bridge": ["bridge"],
    "root": ["main root", "mesial root", "distal root", "palatal root"],
    "canal": ["main canal", "mesial canal", "distal canal", "palatal canal"],
}
"""The COCO categories of each class."""
INTRAORAL_SIZE = 288
CONFIG: dict[str, Any] = {
    "auxiliary_classes": list(AUXILIARY_CLASSES),
    "thresholds": {
        "whole": {"flip_count": 1},
        "part": {"flip_count": 4},
        "intraoral": {"flip_count": 2, "image_size": INTRAORAL_SIZE},
    },
}
SCHEDULE = Schedule(steps=1774, learning_rate=1.2e-3, weight_decay=0.05)


@dataclass(frozen=True)
class Source:
    sampling_weight: float
    """Of each image."""
    molar_width: float | None = None
    """The median in pixels, measured with `xray-teeth`. Intraoral images are scaled by their area."""
    window: tuple[float, float, float, float] = (0, 0, 1, 1)
    """Where the teeth are, as fractions x0, y0, x1, y1 of the image."""
    background_weight: float = 1


SOURCES = {
    datasets.PANORAMIC_A: Source(1, 66, (0.08, 0.12, 0.92, 0.96)),
    datasets.PANORAMIC_B: Source(0.6, 61, (0.08, 0.1, 0.93, 0.93), background_weight=0.6),
    datasets.DC1000: Source(1.6, 128, (0.2, 0.26, 0.8, 0.86)),
    datasets.CROPS: Source(0.35, 134),
    datasets.RESTORED: Source(0.1, 42, (0.22, 0.25, 0.78, 0.85)),
    datasets.PERIAPICAL: Source(0.5),
    datasets.CROWD: Source(0.5),
    datasets.EXPERT: Source(0.6),
}


def read_example(image: DatasetImage) -> CariesExample:
    source, pixels = SOURCES[image.source], image.read_radiograph().normalize_intensity()
    x0, y0, x1, y1 = np.multiply(source.window, pixels.shape[::-1] * 2).astype(int)
    scale = MOLAR_WIDTH / source.molar_width if source.molar_width else INTRAORAL_SIZE / np.sqrt(pixels.size)
    auxiliary_masks = {
        index: draw_mask([p for name in categories for p in image.polygons.get(name, [])], pixels.shape)
        for index, categories in enumerate(AUXILIARY_CLASSES.values())
        # The fillings of RESTORED include single crowns.
        if categories[0] in image.polygons and (image.source, categories[0]) != (datasets.RESTORED, "filling")
    }
    return build_example(
        pixels,
        VIEWS[image.source],
        CropTransform(np.s_[y0:y1, x0:x1], scale),
        image.read_caries_mask(pixels.shape),
        lesion_boxes=image.boxes,
        auxiliary_masks=auxiliary_masks,
        background_weight=source.background_weight,
        sampling_weight=source.sampling_weight,
    )


def main(options: RecipeOptions) -> None:
    training_images = options.list_images(SOURCES, Split.TRAIN)
    validation_images = options.list_images([s for s in SOURCES if s != datasets.RESTORED], Split.VALIDATION)
    torch.manual_seed(0)
    model = UNetCariesModel.from_config(CONFIG)
    options.load_start_weights(model.network)
    for layer in (model.network.encoder.conv1, model.network.encoder.bn1):
        layer.requires_grad_(False)
    schedule, checkpoint = options.adjust_schedule(SCHEDULE), options.checkpoint_directory / "network"
    train_caries(model.network, list(map(read_example, training_images)), schedule, checkpoint, batch_size=8)
    model = calibrate_model(model, list(map(read_example, validation_images)))
    model.save(options.output_directory, options.list_training_hashes(training_images + validation_images))


if __name__ == "__main__":
    main(RecipeOptions.parse(__doc__, Path(__file__).parent))
