"""Write scans and masks."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dentpipe.imaging.digest import compute_content_hash
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.volume_files import RAS_TO_LPS


def write_nifti(volume: Volume, path: Path) -> None:
    """Write `.nii` or `.nii.gz`. The array's last axis becomes the file's first."""
    import nibabel
    from isal import igzip

    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    image = nibabel.Nifti1Image(voxels.T, None, dtype=voxels.dtype)
    image.header.set_xyzt_units("mm")
    affine = RAS_TO_LPS @ volume.affine[:, [2, 1, 0, 3]]
    image.header.set_sform(affine, "scanner")
    image.header.set_qform(_remove_shear(affine), "scanner")
    with path.open("wb") as raw_file:
        is_gzip = path.suffix == ".gz"
        with (
            igzip.IGzipFile("", "wb", compresslevel=1, fileobj=raw_file, mtime=0)
            if is_gzip
            else raw_file as file
        ):
            image.to_stream(file)


def _remove_shear(affine: np.ndarray) -> np.ndarray:
    """A qform has no shear. Stack the slices along their normal, as ITK does for a tilted series."""
    column_step, row_step, step = affine[:3, :3].T
    normal = np.cross(column_step, row_step)
    orthogonal_affine = affine.copy()
    orthogonal_affine[:3, 2] = normal * np.sign(normal @ step) * np.linalg.norm(step) / np.linalg.norm(normal)
    return orthogonal_affine


def write_mha(volume: Volume, path: Path) -> None:
    """Write MetaImage. The array's last axis becomes the file's first."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(volume.voxels)
    image.SetSpacing(volume.spacing[::-1].tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    image.SetDirection((volume.affine[:3, :3] / volume.spacing)[:, ::-1].ravel().tolist())
    SimpleITK.WriteImage(image, path)


def write_png(pixels: np.ndarray, path: Path) -> None:
    """Write grayscale (uint8 or uint16) or RGB `pixels`. A boolean mask becomes 0 and 255."""
    import imagecodecs

    pixels = np.ascontiguousarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    path.write_bytes(imagecodecs.png_encode(pixels, level=1, filter=imagecodecs.PNG.FILTER.UP))


def write_dicom_series(
    volume: Volume, directory: Path, tags: Mapping[str, object] | None = None, *, seed: str | None = None
) -> list[Path]:
    """Write one CT file per `volume.voxels[n]`, with additional `tags` by keyword, such as PatientID."""
    from dentpipe.imaging.dicom.write import build_ct_datasets, write_datasets

    images = build_ct_datasets(volume, dict(tags or {}), seed or compute_content_hash(volume))
    return write_datasets(images, volume.voxels, directory)
