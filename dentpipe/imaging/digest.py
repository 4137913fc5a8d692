"""Content hashes of scans."""

from contextlib import suppress

import numpy as np
import xxhash

from dentpipe.imaging.orientation import reorder_axes
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.voxels import cast_losslessly

# Irrational, so that no round value in mm lies on a quantization boundary.
_STEP_QUANTUM_MM, _ORIGIN_QUANTUM_MM = np.pi / 1000, np.pi / 10


def compute_content_hash(scan: Volume | Radiograph) -> str:
    """Return 32 hex digits that depend on values and geometry, not on format, dtype or axis order."""
    digest = xxhash.xxh3_128()
    if isinstance(scan, Radiograph):
        digest.update(f"{scan.pixels.shape} {bool(scan.mirrored)} {scan.rotation_count}".encode())
        digest.update(np.ascontiguousarray(scan.pixels, np.uint16).data)
        return digest.hexdigest()
    volume = reorder_axes(scan, "LPS")
    geometry = np.rint(volume.affine[:3] / [*[_STEP_QUANTUM_MM] * 3, _ORIGIN_QUANTUM_MM]).astype(int)
    digest.update(f"{volume.voxels.shape} {geometry.tolist()}".encode())
    for plane in volume.voxels:
        digest.update(np.ascontiguousarray(_to_canonical_dtype(plane)).data)
    return digest.hexdigest()


def _to_canonical_dtype(plane: np.ndarray) -> np.ndarray:
    with suppress(OverflowError):
        return cast_losslessly(plane, np.int16)
    return plane.astype(np.float32)


def compute_sample_hash(scan: Volume | Radiograph) -> str:
    """Return a hash of about 100,000 sampled values, which a header correction does not change."""
    values = scan.voxels if isinstance(scan, Volume) else scan.to_file_orientation(scan.pixels)
    stride = 1 + values.size // 100_003
    stride += stride % values.shape[-1] == 0  # Avoid sampling only the first column, which is often padding.
    return xxhash.xxh3_64_hexdigest(values.ravel()[::stride].tobytes())
