"""The Muon optimizer for convolution kernels.

`torch.optim.Muon` takes only matrices and always computes in bfloat16, which a CPU without that type
emulates about ten times slower than the rest of a training step.
"""

from collections.abc import Iterable

import torch
from torch import nn

from dentpipe.networks.runtime import create_autocast

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5
ADAMW_RMS = 0.2
"""Updates have this root mean square, so that a learning rate means the same as for AdamW."""


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[nn.Parameter], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            update = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            step_size = group["lr"] * ADAMW_RMS * max(update.shape) ** 0.5
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(orthogonalize_matrix(update).reshape_as(kernel), alpha=step_size)


def orthogonalize_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Return `matrix` with its singular values brought near 1 by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    with create_autocast():
        for _ in range(NEWTON_SCHULZ_STEPS):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
