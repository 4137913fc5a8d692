"""Fine-tune the pretrained `xray-teeth` model: python models/xray-teeth/recipe.py DATA START

START is the model to fine-tune; see card.md. An interrupted run resumes from its checkpoints.
"""

from pathlib import Path

import numpy as np
import torch

from dentpipe.networks.bundle import save_bundle
from dentpipe.tasks.xray_teeth.model import XrayTeethModel
from dentpipe.tasks.xray_teeth.training.train import train_xray_detector
from dentpipe.tasks.xray_teeth.view_classifier import ImageClass
from dentpipe.teeth.fdi import is_primary
from dentpipe.teeth.result import View
from dentpipe.training.annotations import AnnotatedImage
from dentpipe.training.loop import Schedule
from recipes.negative_samples import downscale_image, load_negative_images, sample_negative_image
from recipes.running import RecipeOptions
from recipes.view_classifier import train_classifier
from recipes.xray_datasets import NUMBERING, RESTORED, VIEWS, DatasetImage, Split
from recipes.xray_teeth_labels import inpaint_all_teeth, read_numbered_case

CONFIG = {"model": "xray-teeth", "view_class_count": len(ImageClass), "detects_primary_teeth": True}
CLASSIFIER = Schedule(steps=160, learning_rate=1e-3)
DETECTOR = Schedule(steps=2600, learning_rate=1.5e-3, weight_decay=0.05, seed=1)
DETECTOR_BATCH_SIZE = 6
IMPLANT_PREFIX = "cate5"
"""The images of `NUMBERING` that show implants."""


def fit_classifier(
    model: XrayTeethModel, images: list[DatasetImage], negatives: list[np.ndarray], options: RecipeOptions
) -> None:
    """Only the encoder's last stage is trained, to keep the ImageNet features of non-dental images."""
    model.classifier.encoder.requires_grad_(False).layer3.requires_grad_(True)
    thumbnails: dict[View, list] = {view: [] for view in View}
    for image in images:
        thumbnails[VIEWS[image.source]].append(downscale_image(image.read_radiograph().normalize_intensity()))
    schedule = options.adjust_schedule(CLASSIFIER)
    train_classifier(
        model.classifier, thumbnails, negatives, schedule, options.checkpoint_directory / "classifier"
    )


def read_detector_cases(negatives: list[np.ndarray], options: RecipeOptions) -> list[AnnotatedImage]:
    """The labelled cases, with rare kinds repeated, and images without teeth."""
    cases, rng = [], np.random.default_rng(0)
    for index, image in enumerate(options.list_images([NUMBERING, RESTORED], Split.TRAIN)):
        case = read_numbered_case(image)
        has_primary_teeth = any(fdi and is_primary(fdi) for fdi in case.numbers)
        has_implants = bool(image.polygons.get("implant")) or image.path.name.startswith(IMPLANT_PREFIX)
        is_sparse = 10 < len(case.numbers) < 26
        cases += [case] * (
            1 + (image.source == RESTORED) + is_sparse + 5 * has_implants + 7 * has_primary_teeth
        )
        cases += [inpaint_all_teeth(case)] if index % 8 == 0 else []
    return cases + [
        AnnotatedImage(sample_negative_image(negatives, rng)[None], [], []).resize(rng.uniform(1, 2.5))
        for _ in range(50)
    ]


def main(options: RecipeOptions) -> None:
    torch.manual_seed(0)
    model = XrayTeethModel(CONFIG)
    options.load_start_weights(model)
    images = options.list_images(VIEWS, Split.TRAIN)
    negatives = load_negative_images(options.data_directory)
    fit_classifier(model, images, negatives, options)
    schedule, checkpoint = options.adjust_schedule(DETECTOR), options.checkpoint_directory / "detector"
    train_xray_detector(
        model, read_detector_cases(negatives, options), schedule, checkpoint, batch_size=DETECTOR_BATCH_SIZE
    )
    save_bundle(
        options.output_directory, CONFIG | {"trained_on": options.list_training_hashes(images)}, model
    )


if __name__ == "__main__":
    main(RecipeOptions.parse(__doc__, Path(__file__).parent))
