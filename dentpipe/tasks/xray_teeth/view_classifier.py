"""The classifier of an image's view, from a thumbnail: panoramic, close-up, intraoral or not dental."""

from enum import IntEnum

import cv2
import numpy as np
import torch
from torch import nn

from dentpipe.networks.resnet import ResNetEncoder
from dentpipe.networks.runtime import run_inference
from dentpipe.teeth.segmenter import standardize_crops

THUMBNAIL_SIZE = 96


class ImageClass(IntEnum):
    OTHER = 0
    CLOSE_UP = 1
    """Part of a panoramic, in any rotation."""
    PANORAMIC = 2
    ROTATED_PANORAMIC = 3
    NEGATIVE_PANORAMIC = 4
    """With dark teeth on a bright background."""
    INTRAORAL = 5
    """A periapical or bitewing. A classifier with 5 outputs counts these as close-ups."""


class ViewClassifier(nn.Module):
    def __init__(self, class_count: int = len(ImageClass)) -> None:
        super().__init__()
        self.encoder = ResNetEncoder()
        self.head = nn.Linear(self.encoder.widths[-1], class_count)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(x)[-1].mean((2, 3)))


def create_thumbnail(image: np.ndarray) -> np.ndarray:
    resized_image = cv2.resize(image, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return standardize_crops(resized_image[None])


def classify_view(classifier: ViewClassifier, image: np.ndarray) -> np.ndarray:
    """(4, classes) probabilities of each `ImageClass`, after 0 to 3 anticlockwise quarter turns."""
    thumbnail = torch.from_numpy(create_thumbnail(image))
    rotated_thumbnails = torch.stack([thumbnail.rot90(rotation_count, (1, 2)) for rotation_count in range(4)])
    logits = run_inference(classifier, torch.cat([rotated_thumbnails, rotated_thumbnails.flip(3)]))
    return logits.view(2, 4, -1).mean(0).softmax(1).numpy()
