"""The caries network: a U-Net on ResNet-18 that returns logits at stride 2.

Channel 0 is the lesion logit, and channel 1 is added to it in a whole panoramic, since panoramics are
labelled more tightly than other views. Further channels are auxiliary classes, used in training only.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dentpipe.networks.resnet import ResNetEncoder
from dentpipe.networks.runtime import run_inference
from dentpipe.networks.unet import build_conv_block

INPUT_MULTIPLE = 16
LESION_CHANNEL_COUNT = 2
FLIP_AXES = ((), (3,), (2,), (2, 3))


class CariesNetwork(nn.Module):
    def __init__(self, auxiliary_classes: Sequence[str] = ()) -> None:
        super().__init__()
        self.encoder = ResNetEncoder()
        fine_width, middle_width, coarse_width = self.encoder.widths
        self.narrow = build_conv_block(2, coarse_width, 96, kernel=1)
        self.middle = nn.Sequential(
            build_conv_block(2, 96 + middle_width, 96, kernel=1), build_conv_block(2, 96, 64)
        )
        self.fine = nn.Sequential(
            build_conv_block(2, 64 + fine_width, 48, kernel=1), build_conv_block(2, 48, 48)
        )
        self.auxiliary_classes = list(auxiliary_classes)
        # Four outputs per channel, for the pixel shuffle. Every class starts with a low probability.
        bias = torch.tensor([-4.0, 0.0] + [-4.0] * len(auxiliary_classes)).repeat_interleave(4)
        self.head = nn.Conv2d(48, len(bias), 1)
        nn.init.zeros_(self.head.weight)
        self.head.bias = nn.Parameter(bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine_map, middle_map, coarse_map = self.encoder(x)
        x = self.middle(
            torch.cat([functional.interpolate(self.narrow(coarse_map), scale_factor=2), middle_map], 1)
        )
        x = self.fine(torch.cat([functional.interpolate(x, scale_factor=2), fine_map], 1))
        return functional.pixel_shuffle(self.head(x), 2)


def predict_probabilities(
    network: nn.Module, image: np.ndarray, *, is_panoramic: bool, flip_count: int
) -> np.ndarray:
    """The caries probability of each pixel of `image`, averaged over `flip_count` of `FLIP_AXES`."""
    rows, columns = image.shape
    padding = [(0, -rows % INPUT_MULTIPLE), (0, -columns % INPUT_MULTIPLE)]
    batch = torch.from_numpy(np.pad((image - image.mean()) / (image.std() + 1e-3), padding, "reflect"))
    probabilities = []
    for axes in FLIP_AXES[:flip_count]:
        outputs = run_inference(network, batch[None, None].flip(axes))[:, :LESION_CHANNEL_COUNT]
        outputs = functional.interpolate(outputs.contiguous(), scale_factor=2, mode="bilinear")
        probabilities.append(compute_lesion_logits(outputs, is_panoramic).sigmoid().flip(axes))
    return torch.cat(probabilities).mean(0)[0, :rows, :columns].numpy()


def compute_lesion_logits(outputs: torch.Tensor, is_panoramic: torch.Tensor | bool) -> torch.Tensor:
    return outputs[:, :1] + is_panoramic * outputs[:, 1:2]
