"""One U-Net for images and volumes, shaped for the CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

_LAYERS = {
    2: (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d),
    3: (nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d),
}


def build_conv_block(
    dims: int, inputs: int, outputs: int, *, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    conv, _, norm = _LAYERS[dims]
    return nn.Sequential(
        conv(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        norm(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Logits at the input's size, which must be a multiple of `2 ** len(widths)`.

    The first layer halves the resolution and the last restores it: full-resolution features cost
    most of a U-Net's time on a CPU and add little.
    """

    def __init__(self, dims: int, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        _, transposed_conv, _ = _LAYERS[dims]
        self.multiple = 2 ** len(widths)
        self.down = nn.ModuleList(
            nn.Sequential(
                build_conv_block(dims, in_width, width, kernel=3 if level else 4, stride=2),
                build_conv_block(dims, width, width),
            )
            for level, (in_width, width) in enumerate(pairwise([inputs, *widths]))
        )
        decoder_widths = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(
            transposed_conv(deep_width, width, 2, 2) for deep_width, width in decoder_widths
        )
        self.merge = nn.ModuleList(build_conv_block(dims, width, width) for _, width in decoder_widths)
        self.head = transposed_conv(widths[0], outputs, 2, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down_block in self.down:
            x = down_block(x)
            skips.append(x)
        for upsample, merge_block, skip in zip(self.up, self.merge, reversed(skips[:-1]), strict=True):
            x = merge_block(upsample(x) + skip)
        return self.head(x)
