"""Erasing a patient from checkpoints and MLflow runs."""

from collections.abc import Collection

from dentpipe.registry.registry import Registry
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.checkpoints import remove_checkpoints
from dentpipe.storage.home import Home
from dentpipe.storage.scans import read_replaced_scans


def erase_from_models(home: Home, patient: str, content_hashes: Collection[str]) -> list[ModelVersion]:
    """Delete the patient's checkpoints and example images. Return the versions that were trained on them."""
    scan_hashes = {*content_hashes, *read_replaced_scans(home, patient)}
    registry = Registry(home)
    remove_checkpoints(home, scan_hashes)
    registry.erase_examples(scan_hashes)
    return registry.list_versions_trained_on(scan_hashes)
