import pytest
import torch
from safetensors.torch import save_file

from dentpipe.networks.unet import UNet
from dentpipe.training import loop
from dentpipe.training.losses import compute_segmentation_loss

SCHEDULE = loop.Schedule(steps=40, learning_rate=0.02)


def create_network():
    torch.manual_seed(0)
    return UNet(2, 1, 1, (16, 16))


def sample_batch(rng):
    blocks = torch.from_numpy(rng.normal(size=(4, 1, 4, 4))).float()
    image = blocks.repeat_interleave(4, 2).repeat_interleave(4, 3)
    return image, (image > 0).float()


def test_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch):
    uninterrupted_network = create_network()
    loop.fit_network(
        uninterrupted_network, sample_batch, compute_segmentation_loss, SCHEDULE, tmp_path / "uninterrupted"
    )
    assert (
        uninterrupted_network(torch.ones(1, 1, 16, 16)).min()
        > 0
        > uninterrupted_network(-torch.ones(1, 1, 16, 16)).max()
    )

    step_iterator = iter(range(SCHEDULE.steps))

    def sample_until_interrupt(rng):
        if next(step_iterator) == 15:
            raise KeyboardInterrupt
        return sample_batch(rng)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        loop.fit_network(
            create_network(),
            sample_until_interrupt,
            compute_segmentation_loss,
            SCHEDULE,
            tmp_path / "interrupted",
        )
    resumed_network = create_network()
    loop.fit_network(
        resumed_network, sample_batch, compute_segmentation_loss, SCHEDULE, tmp_path / "interrupted"
    )
    torch.testing.assert_close(
        resumed_network.state_dict(), uninterrupted_network.state_dict(), rtol=0, atol=0
    )


def test_safetensors_checkpoint_restores_weights_and_step(tmp_path):
    expected = {name: tensor + 1 for name, tensor in create_network().state_dict().items()}
    tensors = {f"network/{name}": tensor for name, tensor in expected.items()}
    save_file(tensors | {"step": torch.tensor(SCHEDULE.steps)}, tmp_path / "network.safetensors")
    network = create_network()
    loop.fit_network(network, sample_batch, compute_segmentation_loss, SCHEDULE, tmp_path / "network.pt")
    torch.testing.assert_close(network.state_dict(), expected, rtol=0, atol=0)
