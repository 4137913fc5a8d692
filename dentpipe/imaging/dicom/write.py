"""Build DICOM image datasets from a scan."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import DSfloat

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume

_TYPE_2_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("AccessionNumber", "ReferringPhysicianName", "Manufacturer"),
)


def derive_uid(*parts: str) -> str:
    """Return a UID that is a deterministic function of `parts`."""
    return uid.generate_uid(entropy_srcs=["/".join(parts)])


def build_ct_datasets(volume: Volume, tags: dict[Any, Any], seed: str) -> list[Dataset]:
    """Return a pixel-less CT dataset per `volume.voxels[n]`. UIDs not in `tags` derive from `seed`."""
    axis_steps, spacing = volume.affine[:3, :3].T, volume.spacing
    images = []
    for index in range(len(volume.voxels)):
        image = _build_image_dataset(uid.CTImageStorage, volume.voxels.shape[1:], seed, index)
        image.Modality = "CT"
        image.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
        image.FrameOfReferenceUID = derive_uid(seed, "frame")
        image.PositionReferenceIndicator = image.PatientPosition = ""
        image.KVP = image.AcquisitionNumber = None
        image.ImageOrientationPatient = _format_decimals(
            [*axis_steps[2] / spacing[2], *axis_steps[1] / spacing[1]]
        )
        image.ImagePositionPatient = _format_decimals(volume.to_patient(np.array([index, 0, 0])))
        image.PixelSpacing = _format_decimals(spacing[1:])
        image.SliceThickness = _format_decimals(spacing)[0]
        image.update(tags)
        images.append(image)
    return images


def build_xray_dataset(radiograph: Radiograph, tags: dict[Any, Any], seed: str) -> Dataset:
    """Return a Secondary Capture dataset without pixel data, in the source file's orientation."""
    shape = radiograph.to_file_orientation(radiograph.pixels).shape
    image = _build_image_dataset(uid.SecondaryCaptureImageStorage, shape, seed, 0)
    image.Modality = {True: "IO", False: "PX", None: "DX"}[radiograph.intraoral]
    image.ImageType = ["DERIVED", "SECONDARY"]
    image.ConversionType = "WSD"
    image.PatientOrientation = ""
    if radiograph.mirrored is not None:
        clockwise_directions = "RFLHRFLH" if radiograph.mirrored else "LFRHLFRH"
        image.PatientOrientation = list(clockwise_directions[4 - radiograph.rotation_count :][:2])
    if spacing := radiograph.spacing:
        image.PixelSpacing = _format_decimals(spacing[:: -1 if radiograph.rotation_count % 2 else 1])
    image.update(tags)
    return image


def attach_pixel_data(image: Dataset, values: np.ndarray, slope: float = 1) -> Dataset:
    """Return a copy of `image` with file meta information and `values`, quantized by `slope`."""
    dataset = Dataset()
    dataset.update(image)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    is_ct = image.SOPClassUID == uid.CTImageStorage
    if values.dtype != np.uint16 and (is_ct or values.dtype != np.uint8):
        values = (values if slope == 1 and values.dtype.kind != "f" else np.rint(values / slope)).astype("i2")
    dataset.set_pixel_data(values, "MONOCHROME2", 8 * values.itemsize, generate_instance_uid=False)
    if is_ct:
        dataset.RescaleSlope, dataset.RescaleIntercept = _format_decimals([slope, 0])
    return dataset


def write_datasets(images: list[Dataset], planes: np.ndarray, directory: Path) -> list[Path]:
    """Write each of `images` with its plane of `planes`, as 0001.dcm, 0002.dcm and so on."""
    directory.mkdir(parents=True, exist_ok=True)
    slope = _compute_rescale_slope(planes)
    paths = [directory / f"{number:04d}.dcm" for number in range(1, len(images) + 1)]
    for image, plane, path in zip(images, planes, paths, strict=True):
        attach_pixel_data(image, plane, slope).save_as(path, enforce_file_format=True)
    return paths


def _compute_rescale_slope(voxels: np.ndarray) -> float:
    """Return the Rescale Slope at which `voxels` fit in 16 bits."""
    if voxels.dtype.itemsize <= 2:
        return 1
    max_magnitude = max(float(voxels.max()), -float(voxels.min()))
    return 1 if max_magnitude == 0 or 255 <= max_magnitude <= 32767 else max_magnitude / 32000


def _format_decimals(values: np.ndarray | list[float] | tuple[float, ...]) -> list[DSfloat]:
    return [DSfloat(f"{value + 0.0:.9g}") for value in values]


def _build_image_dataset(sop_class: str, shape: tuple[int, ...], seed: str, index: int) -> Dataset:
    image = Dataset()
    for keyword in _TYPE_2_KEYWORDS:
        setattr(image, keyword, "")
    image.SpecificCharacterSet = "ISO_IR 192"
    image.SOPClassUID = sop_class
    image.SOPInstanceUID = derive_uid(seed, "image", str(index))
    image.SeriesInstanceUID = derive_uid(seed, "series")
    image.StudyInstanceUID = derive_uid(seed, "study")
    image.SeriesNumber, image.InstanceNumber = 1, index + 1
    image.BodyPartExamined = "JAW"
    image.Rows, image.Columns = shape
    return image
