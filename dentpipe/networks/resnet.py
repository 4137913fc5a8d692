"""ResNet-18 (He et al., 2016) for greyscale images, without the last stage, which has 3/4 of the weights."""

from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

IMAGENET_REPOSITORY = "timm/resnet18.a1_in1k"


class ResNetEncoder(nn.Module):
    """Features at 1/4, 1/8 and 1/16 of the input's size. Layers are named as in timm's weights."""

    widths = (64, 128, 256)

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_ResidualBlock(in_channels, width), _ResidualBlock(width, width))
            for in_channels, width in pairwise([64, *self.widths])
        )

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)), 3, 2, 1).relu_()
        return [x := layer(x) for layer in (self.layer1, self.layer2, self.layer3)]

    def load_imagenet(self, weights: Path) -> None:
        """Load the `model.safetensors` of `IMAGENET_REPOSITORY`, with its colour kernels summed to grey."""
        state_dict = load_file(weights)
        state_dict["conv1.weight"] = state_dict["conv1.weight"].sum(1, keepdim=True)
        self.load_state_dict({name: state_dict[name] for name in self.state_dict()})


class _ResidualBlock(nn.Module):
    """A residual block. One that widens also halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu_()
