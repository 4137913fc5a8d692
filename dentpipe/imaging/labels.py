"""The ground truth of one scan."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from dentpipe.imaging.volume import Volume

BUILT_IN_LABEL_KINDS = ("teeth_volume", "points", "teeth_mask", "boxes", "caries")
"""Stored as array names, and inputs of the digest in this order."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Labels:
    """Ground truth on the scan's grid (upright, for an X-ray). Teeth are identified by FDI number."""

    teeth_volume: Volume | None = None
    """uint8; unnumbered teeth have values from 101."""
    points: dict[int, tuple[float, float, float]] | None = None
    """One LPS point inside each tooth."""
    teeth_mask: np.ndarray | None = None
    """uint8, 2D; includes primary teeth (51-85)."""
    boxes: dict[int, tuple[int, int, int, int]] | None = None
    """(x0, y0, x1, y1) in pixels. Always set with `teeth_mask`, and set alone for box-only labels."""
    caries: np.ndarray | None = None
    """bool, 2D."""
    masks: dict[str, np.ndarray] = field(default_factory=dict)
    """uint8 arrays of the scan's shape, by label kind, for the kinds that other tasks declare."""

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build labels from a mapping of label kind to value."""
        masks = {kind: values[kind] for kind in values if kind not in BUILT_IN_LABEL_KINDS}
        return cls(**{kind: values[kind] for kind in values if kind not in masks}, masks=masks)

    def to_dict(self) -> dict[str, Any]:
        """Return the value of each label kind that is present, in digest order."""
        values = {kind: vars(self)[kind] for kind in BUILT_IN_LABEL_KINDS} | dict(sorted(self.masks.items()))
        return {kind: value for kind, value in values.items() if value is not None}

    @property
    def kinds(self) -> list[str]:
        return list(self.to_dict())

    def merge(self, newer: Labels) -> Self:
        """Return these labels with each kind that `newer` has replaced by its value."""
        return self.from_dict(self.to_dict() | newer.to_dict())

    def compute_digest(self) -> str:
        digest = xxhash.xxh3_128()
        for name, array in self._to_arrays().items():
            digest.update(f"{name} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(file, **self._to_arrays())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            fields: dict[str, Any] = dict(arrays)
        if "teeth_volume" in fields:
            fields["teeth_volume"] = Volume(fields["teeth_volume"], fields.pop("affine"))
        for name in fields.keys() & {"points", "boxes"}:
            fields[name] = {fdi: tuple(values) for fdi, values in json.loads(str(fields[name]))}
        return cls.from_dict(fields)

    def _to_arrays(self) -> dict[str, Any]:
        arrays = {}
        for name, value in self.to_dict().items():
            if isinstance(value, Volume):
                arrays["affine"], value = value.affine, value.voxels
            arrays[name] = np.array(json.dumps(sorted(value.items()))) if isinstance(value, dict) else value
        return arrays
