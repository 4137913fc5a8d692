"""Serialize a scan as one .npz file that contains only its pixels and geometry."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume


class _RadiographMetadata(BaseModel, validate_by_name=True, serialize_by_alias=True):
    spacing: tuple[float, float] | None
    mirrored: bool | None
    intraoral: bool | None
    rotation_count: int = Field(alias="turns")


def save_scan(scan: Volume | Radiograph, path: Path) -> None:
    with path.open("wb") as file:
        if isinstance(scan, Volume):
            np.savez(file, voxels=scan.voxels, affine=scan.affine)
        else:
            np.savez(file, pixels=scan.pixels, facts=_RadiographMetadata(**vars(scan)).model_dump_json())


def load_scan(path: Path) -> Volume | Radiograph:
    with path.open("rb") as file, np.load(file) as arrays:
        if "voxels" in arrays:
            # Opening the member seeks `file` to it; reading through zipfile is 10 times slower.
            with arrays.zip.open("voxels.npy"):
                voxels = np.load(file)
            return Volume(voxels, arrays["affine"])
        metadata = _RadiographMetadata.model_validate_json(str(arrays["facts"]))
        return Radiograph(arrays["pixels"], **dict(metadata))


def load_rotation_count(path: Path) -> int:
    """Return a radiograph's `rotation_count` without reading its pixels."""
    with np.load(path) as arrays:
        return _RadiographMetadata.model_validate_json(str(arrays["facts"])).rotation_count
