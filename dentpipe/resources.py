"""The pretrained models and the dbt project in the package, and the hashes that identify them."""

import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent  # wheel or checkout

PRETRAINED_DIRECTORY = _ROOT / "models"
DBT_PROJECT = _ROOT / "dbt"


def compute_weights_hash(model_directory: Path) -> str:
    """Hash the files that determine a model's output: all except its card and recipe."""
    return compute_files_hash(
        [path for path in model_directory.iterdir() if path.suffix not in (".md", ".py")]
    )


def compute_files_hash(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        if path.is_file() and not path.name.startswith("."):
            digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]
