"""The training loop: seeded, checkpointed and resumable."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from dentpipe.networks.runtime import create_autocast, move_network_to_device, move_to_device
from dentpipe.training.muon import Muon
from dentpipe.training.sample_cache import SampleCache

CHECKPOINT_SECONDS = 60
WARMUP_FRACTION = 0.03
DECAY_FRACTION = 0.6

type BatchSampler = Callable[[np.random.Generator], Sequence[torch.Tensor]]
"""Returns one batch: the network input, then the targets of the loss function."""


class TrainingCallback(Protocol):
    """Observes and schedules training. `network_name` is the stem of the checkpoint path."""

    def iter_steps(self, network_name: str, steps: range, /) -> Iterable[int]:
        """Yield the subset of `steps` to run, which must include the last."""

    def on_step_end(self, network_name: str, step: int, loss: float, /) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    learning_rate: float = 3e-3
    weight_decay: float = 0.02
    seed: int = 0
    worker_count: int = 0
    """Processes that sample batches ahead of a GPU. They see the cache as it is at the first step."""
    callback: TrainingCallback | None = None

    def get_learning_rate(self, step: int) -> float:
        progress = (step + 0.5) / self.steps
        return self.learning_rate * min(progress / WARMUP_FRACTION, 1, (1 - progress) / DECAY_FRACTION)


def fit_network(
    network: nn.Module,
    sample_batch: BatchSampler,
    compute_loss: Callable[..., torch.Tensor],
    schedule: Schedule,
    checkpoint: Path,
    cache: SampleCache | None = None,
) -> None:
    """Train `network` in place on `compute_loss(network(input), *targets)`.

    Training resumes from `checkpoint`, with the suffix `.pt`. Each step has its own seed, so a resumed run
    equals an uninterrupted one. `cache` advances once per executed step, so skipped steps load no scans.
    """
    move_network_to_device(network.train())
    optimizer = _Optimizer(network, schedule.weight_decay)
    checkpoint = checkpoint.with_suffix(".pt")
    start = _load_checkpoint(checkpoint, optimizer)
    remaining_steps = range(start, schedule.steps)
    if remaining_steps and cache is not None:
        cache.set_step(start)  # Load scans before the callback starts its timer.
    saved_at = time.monotonic()
    recent_losses: list[float] = []
    steps = (
        schedule.callback.iter_steps(checkpoint.stem, remaining_steps)
        if schedule.callback
        else remaining_steps
    )
    batches = _load_batches(sample_batch, schedule, enumerate(steps, start), cache)
    progress_bar = tqdm(batches, checkpoint.stem, schedule.steps, initial=start, mininterval=10)
    for step, seed, batch in progress_bar:
        torch.manual_seed(seed)
        inputs, *targets = map(move_to_device, batch)
        with create_autocast():
            outputs = network(inputs)
        loss = compute_loss(outputs, *targets)
        loss.backward()
        optimizer.step(schedule.get_learning_rate(step))
        recent_losses = [*recent_losses[-99:], loss.item()]
        progress_bar.set_postfix(loss=f"{np.mean(recent_losses):.4f}", refresh=False)
        if schedule.callback:
            schedule.callback.on_step_end(checkpoint.stem, step, recent_losses[-1])
        if step + 1 == schedule.steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            _save_checkpoint(checkpoint, optimizer, step + 1)
            saved_at = time.monotonic()
    network.eval()


def _load_batches(
    sample_batch: BatchSampler,
    schedule: Schedule,
    steps: Iterable[tuple[int, int]],
    cache: SampleCache | None,
) -> Iterable[tuple[int, int, Sequence[torch.Tensor]]]:
    """For each (iteration, step), return the step, its torch seed and its batch."""

    class BatchDataset(Dataset):
        def __getitem__(self, step: int) -> tuple[int, int, Sequence[torch.Tensor]]:
            rng = np.random.default_rng([schedule.seed, step])
            return step, int(rng.integers(2**63)), sample_batch(rng)

    def iter_steps() -> Iterator[int]:
        for iteration, step in steps:
            if cache is not None:
                cache.set_step(iteration)
            yield step

    return DataLoader(
        BatchDataset(),
        batch_size=None,
        sampler=iter_steps(),
        num_workers=schedule.worker_count,
        multiprocessing_context="fork" if schedule.worker_count else None,
        pin_memory=bool(schedule.worker_count) and torch.cuda.is_available(),
    )


def collate_batch(samples: Iterable[Sequence[np.ndarray]]) -> list[torch.Tensor]:
    """Stack `samples`, each an input followed by its targets, into one tensor per element."""
    return [torch.from_numpy(np.stack(column)) for column in zip(*samples, strict=True)]


class _Optimizer:
    """Muon for hidden convolution kernels, which converges faster in short runs, and AdamW for the rest."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        self.network = network
        trainable_parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.optimizers = [
            Muon(filter(_is_hidden_kernel, trainable_parameters), weight_decay),
            torch.optim.AdamW(
                filterfalse(_is_hidden_kernel, trainable_parameters), weight_decay=0, fused=True
            ),
        ]
        self.components: list[Any] = [network, *self.optimizers]

    def step(self, learning_rate: float) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), 5)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
        self.network.zero_grad()


def _is_hidden_kernel(parameter: torch.Tensor) -> bool:
    return parameter.ndim > 3 and min(parameter.shape[:2]) >= 16


def _save_checkpoint(path: Path, optimizer: _Optimizer, step: int) -> None:
    optimizer_states = [component.state_dict() for component in optimizer.components]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial")
    # A file object makes a full disk raise OSError instead of RuntimeError.
    with temporary_path.open("wb") as file:
        torch.save((step, optimizer_states), file)
    temporary_path.replace(path)


def _load_checkpoint(path: Path, optimizer: _Optimizer) -> int:
    """Restore the network and optimizer state. Return the next step: 0 if there is no checkpoint."""
    network = optimizer.network
    if path.exists():
        step, optimizer_states = torch.load(path, map_location="cpu", weights_only=True)
        for component, state in zip(optimizer.components, optimizer_states, strict=True):
            component.load_state_dict(state)
        return step
    # A safetensors checkpoint of an earlier release restores the weights; the optimizer state restarts.
    if (legacy_path := path.with_suffix(".safetensors")).exists():
        tensors = load_file(legacy_path)
        network.load_state_dict({name: tensors[f"network/{name}"] for name in network.state_dict()})
        return int(tensors["step"])
    return 0
