import pytest
import torch

from dentpipe.training.muon import Muon


@pytest.mark.parametrize("shape", [(16, 16, 3, 3), (48, 16, 1, 1)])
def test_muon_matches_torch_on_flattened_kernel(shape):
    torch.manual_seed(0)
    kernel = torch.nn.Parameter(torch.zeros(shape))
    matrix = torch.nn.Parameter(kernel.detach().flatten(1).clone())
    optimizer = Muon([kernel], weight_decay=0.1)
    optimizer.param_groups[0]["lr"] = 0.5
    reference_optimizer = torch.optim.Muon([matrix], lr=0.5, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        kernel.grad = torch.randn(shape)
        matrix.grad = kernel.grad.flatten(1).clone()
        optimizer.step()
        reference_optimizer.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()
