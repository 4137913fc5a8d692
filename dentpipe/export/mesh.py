"""Write one STL surface per mask label."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from dentpipe.imaging.volume import Volume

_PADDING = 3
_SMOOTHING_VOXELS = 0.7
_STL_TRIANGLE_DTYPE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attributes", "<u2")])


def write_meshes(mask: Volume, directory: Path) -> None:
    """Write `<label>.stl` for each value in `mask`: closed, with outward normals, in LPS millimetres."""
    for label, box in enumerate(ndimage.find_objects(mask.voxels.astype(np.uint8, copy=False)), 1):
        if box is not None:
            directory.mkdir(exist_ok=True)
            vertices, faces = extract_surface(mask, label, box)
            _write_stl(vertices[faces], directory / f"{label}.stl")


def extract_surface(
    mask: Volume, label: int, box: tuple[slice, ...], step: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 3) vertices and (m, 3) faces of `label` in `box`, sampled every `step` voxels."""
    binary_mask = np.pad(mask.voxels[box] == label, _PADDING).astype(np.float32)
    smoothed_mask = ndimage.gaussian_filter(binary_mask, _SMOOTHING_VOXELS * step)
    values, step = (
        (smoothed_mask, step) if smoothed_mask[::step, ::step, ::step].max() > 0.5 else (binary_mask, 1)
    )
    vertices, faces, *_ = marching_cubes(values, 0.5, step_size=step)
    vertices = mask.to_patient(vertices + [axis.start - _PADDING for axis in box])
    return vertices, faces[:, ::-1] if np.linalg.det(mask.affine) > 0 else faces


def _write_stl(vertices: np.ndarray, path: Path) -> None:
    normals = np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0])
    triangles = np.zeros(len(vertices), _STL_TRIANGLE_DTYPE)
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    triangles["vertices"] = vertices
    header = b"dentpipe SPACE=LPS".ljust(80) + len(triangles).to_bytes(4, "little")
    path.write_bytes(header + triangles.tobytes())
