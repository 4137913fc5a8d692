"""The device and the precision of networks."""

import warnings
from functools import cache

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

limit_blas_threads = threadpool_limits.wrap(1, "blas")
"""For pre- and post-processing, whose matrices are small: idle BLAS threads would compete with torch's."""


@cache
def get_device() -> torch.device:
    """Return the GPU if this build of torch can run kernels on it, and the CPU otherwise."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        warnings.warn(f"Using the CPU, because torch cannot run on the GPU: {error}", stacklevel=2)
        return torch.device("cpu")
    return torch.device("cuda")


@cache
def has_bfloat16() -> bool:
    if get_device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def create_autocast() -> torch.autocast:
    """bfloat16 where the processor has it; elsewhere emulating it is slower than float32."""
    return torch.autocast(get_device().type, torch.bfloat16, enabled=has_bfloat16())


def move_to_device(tensor: torch.Tensor) -> torch.Tensor:
    """Move to the device, with images and volumes stored channels-last."""
    memory_format = {4: torch.channels_last, 5: torch.channels_last_3d}.get(
        tensor.ndim, torch.preserve_format
    )
    return tensor.to(get_device(), memory_format=memory_format)


def move_network_to_device(network: nn.Module) -> None:
    for parameter in network.to(get_device()).parameters():
        parameter.data = move_to_device(parameter.data)


def run_inference(network: nn.Module, batch: np.ndarray | torch.Tensor) -> torch.Tensor:
    """The network's output for a batch, as float32 on the CPU."""
    with torch.no_grad(), create_autocast():
        return network(move_to_device(torch.as_tensor(batch))).float().cpu()
