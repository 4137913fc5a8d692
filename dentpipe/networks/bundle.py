"""A model on disk: a directory with `config.json` and, unless it is training-free, `weights.safetensors`.

Every config has `model` (its registered name) and `trained_on` (the content hashes of the scans that
it and its ancestors were trained on).
"""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import nn

from dentpipe.networks.runtime import move_network_to_device

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "weights.safetensors"


def read_config(directory: Path) -> dict[str, Any]:
    return json.loads((directory / CONFIG_FILE).read_text())


def load_weights(directory: Path, network: nn.Module) -> None:
    """Load the weights into `network`, in evaluation mode and on the device."""
    network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    move_network_to_device(network.eval())


def save_bundle(directory: Path, config: dict[str, Any], network: nn.Module) -> None:
    """Write the config, and the weights in half precision."""
    directory.mkdir(parents=True, exist_ok=True)
    state_dict = {name: t.half() if t.is_floating_point() else t for name, t in network.state_dict().items()}
    save_file({name: t.cpu().contiguous() for name, t in state_dict.items()}, directory / WEIGHTS_FILE)
    (directory / CONFIG_FILE).write_text(json.dumps(config, indent=1) + "\n")
