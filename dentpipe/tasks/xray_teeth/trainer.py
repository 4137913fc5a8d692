"""The adapter from labelled scans to the training code of the pretrained model."""

from functools import cached_property

import numpy as np

from dentpipe.imaging.labels import Labels
from dentpipe.networks.bundle import read_config, save_bundle
from dentpipe.tasks.base import StepInputs, Trainer, TrainingInputs
from dentpipe.tasks.xray_teeth.model import SEGMENTER_ZOOM, XrayTeethModel
from dentpipe.tasks.xray_teeth.search import rescale_image
from dentpipe.tasks.xray_teeth.training.train import resize_for_segmenter, train_xray_teeth
from dentpipe.teeth.detector import TOOTH_HEIGHT
from dentpipe.teeth.segmenter import paste_masks, segment_teeth
from dentpipe.training.annotations import AnnotatedImage


class XrayTeethTrainer(Trainer):
    STEP_SECONDS = (0.4, 0.19)
    ALWAYS_KEEPS_WEIGHTS = True  # Tooth labels cannot train the view classifier.

    def build_example(self, inputs: StepInputs, labels: Labels) -> AnnotatedImage:
        image = inputs.scan.normalize_intensity()
        mask = (
            self._segment_boxes(image, labels.boxes or {}) if labels.teeth_mask is None else labels.teeth_mask
        )
        if inputs.scan.mirrored:  # The networks expect the patient's right on the left.
            image, mask = image[:, ::-1], mask[:, ::-1]
        return resize_for_segmenter(AnnotatedImage.from_labels(np.ascontiguousarray(image)[None], mask))

    def fit(self, data: TrainingInputs) -> None:
        config, model = read_config(self.start_directory), XrayTeethModel.load(self.start_directory)
        if self.from_scratch:
            untrained_model = XrayTeethModel(config)
            model.detector, model.segmenter = untrained_model.detector, untrained_model.segmenter
        train_xray_teeth(model, data.train, data.schedule, data.checkpoint_directory)
        save_bundle(data.output_directory, config | {"trained_on": data.training_hashes}, model)

    @cached_property
    def _teacher(self) -> XrayTeethModel:
        return XrayTeethModel.load(self.start_directory)

    def _segment_boxes(
        self, image: np.ndarray, boxes_by_fdi: dict[int, tuple[int, int, int, int]]
    ) -> np.ndarray:
        """Return a model-labelled mask of the teeth in the labelled boxes."""
        if not boxes_by_fdi:
            return np.zeros(image.shape, np.uint8)
        boxes = np.array(list(boxes_by_fdi.values()), float)
        zoom = SEGMENTER_ZOOM * TOOTH_HEIGHT / np.median(boxes[:, 3] - boxes[:, 1])
        resized_image, scale = rescale_image(image, np.full(2, zoom))
        logits = segment_teeth(self._teacher.segmenter, resized_image[None], boxes * np.tile(scale, 2))
        return paste_masks(logits, boxes, list(boxes_by_fdi), image.shape)
