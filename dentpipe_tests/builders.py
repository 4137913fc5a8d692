"""Builders of tiny scans, and writers of them in each input format."""

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from dentpipe.imaging.dicom.write import attach_pixel_data, build_ct_datasets, build_xray_dataset
from dentpipe.imaging.orientation import get_axis_code, reorder_axes
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series, write_nifti, write_png
from dentpipe.pipeline.plan import get_step_results
from dentpipe.storage.champions import ModelVersion, write_champions
from dentpipe.storage.scans import list_all_scans
from dentpipe.tasks.caries.result import Caries, Lesion
from dentpipe.tasks.caries.steps import CariesStep
from dentpipe.tasks.cbct_teeth.steps import CbctTeethStep
from dentpipe.tasks.registry import get_tasks
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.tasks.xray_teeth.steps import XrayTeethStep
from dentpipe.teeth.fdi import ToothType
from dentpipe.teeth.result import CbctTeeth, CbctTooth, View, XrayTeeth, XrayTooth

SHAPE = (6, 10, 12)
AFFINE = np.array([[0, 0, 0.3, -7.25], [0, 0.4, 0, 11.5], [0.5, 0, 0, -30], [0, 0, 0, 1]])


def make_volume(seed=0):
    return Volume(np.random.default_rng(seed).integers(-1000, 3000, SHAPE, dtype=np.int16), AFFINE)


def make_tooth_labels():
    """16 on the patient's right, 36 on the left, and one tooth without a number."""
    voxels = np.zeros(SHAPE, np.uint8)
    voxels[3:6, 2:6, 1:4], voxels[1:3, 4:8, 7:11], voxels[1:3, 1:3, 5:7] = 16, 36, 101
    return Volume(voxels, AFFINE)


def make_pixels(seed=0):
    return np.random.default_rng(seed).integers(0, 256, (20, 30), dtype=np.uint8)


def write_image(path, values=None, *, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_pixels(seed) if values is None else values).save(path, **options)
    return path


def write_series(directory, seed=0, **tags):
    return write_dicom_series(make_volume(seed), directory, tags)


def save_dataset(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_dicom_xray(path, seed=0, values=None, **tags):
    values = make_pixels(seed) if values is None else values
    image = attach_pixel_data(build_xray_dataset(Radiograph(values, intraoral=False), {}, str(seed)), values)
    image.update(tags)
    return save_dataset(image, path)


def edit_tags(path, **tags):
    """Set tags in a DICOM file; None deletes one."""
    dataset = pydicom.dcmread(path)
    for keyword, value in tags.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    dataset.save_as(path)


def make_dataset(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def make_multiframe(scan, *, enhanced, **tags):
    """Enhanced CT has its frames in reverse order; the other kind has only SliceThickness."""
    images = build_ct_datasets(scan, tags, "multiframe")
    dataset = attach_pixel_data(images[0], scan.voxels[::-1] if enhanced else scan.voxels)
    if enhanced:
        dataset.SOPClassUID = uid.EnhancedCTImageStorage
        dataset.SharedFunctionalGroupsSequence = [
            make_dataset(
                PixelMeasuresSequence=[make_dataset(PixelSpacing=dataset.PixelSpacing)],
                PlaneOrientationSequence=[
                    make_dataset(ImageOrientationPatient=dataset.ImageOrientationPatient)
                ],
            )
        ]
        dataset.PerFrameFunctionalGroupsSequence = [
            make_dataset(
                PlanePositionSequence=[make_dataset(ImagePositionPatient=image.ImagePositionPatient)]
            )
            for image in images[::-1]
        ]
        for keyword in ("PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient", "SliceThickness"):
            del dataset[keyword]
    return dataset


ENCODERS = {
    uid.JPEGBaseline8Bit: lambda frame: imagecodecs.jpeg8_encode(frame, level=100),
    uid.JPEGExtended12Bit: lambda frame: imagecodecs.jpeg8_encode(frame, level=100, bitspersample=12),
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(
        frame.view("u2"), lossless=True, bitspersample=16
    ),
    uid.JPEGLSLossless: lambda frame: imagecodecs.jpegls_encode(frame.view("u2")),
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True),
}


def compress_dicom(path, syntax):
    dataset = pydicom.dcmread(path)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, generate_instance_uid=False)
    else:
        frames = dataset.pixel_array if dataset.get("NumberOfFrames", 1) > 1 else [dataset.pixel_array]
        dataset.PixelData = encapsulate([bytes(ENCODERS[syntax](frame)) for frame in frames], has_bot=False)
        dataset["PixelData"].VR = "OB"
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)


def truncate_file(path, byte_count=40):
    path.write_bytes(path.read_bytes()[:-byte_count])
    return path


def store_stub_results(home):
    """Store `make_tooth_labels()` for each volume, and one tooth with a lesion for each X-ray."""
    champions = {name: ModelVersion(name=name, version=1, weights_hash="0" * 16) for name in get_tasks()}
    write_champions(home, champions)
    for stored_scan in list_all_scans(home):
        scan = stored_scan.load()
        for step, result in get_step_results(stored_scan, champions).items():
            with result.open_writer() as (directory, summary):
                if isinstance(scan, Volume):
                    write_nifti(
                        reorder_axes(make_tooth_labels(), get_axis_code(scan.affine)),
                        directory / "teeth.nii.gz",
                    )
                    summary |= CbctTeethStep().describe(CbctTeeth(make_tooth_labels(), [_CBCT_MOLAR], []))
                elif step == TEETH_STEP:
                    write_png(TOOTH_MASK * np.uint8(36), directory / "teeth.png")
                    summary |= XrayTeethStep().describe(
                        XrayTeeth(TOOTH_MASK, [_XRAY_MOLAR], View.PANORAMIC, [])
                    )
                else:
                    write_png(LESION_MASK, directory / "caries.png")
                    summary |= CariesStep().describe(Caries(LESION_MASK, [_LESION]))


TOOTH_MASK, LESION_MASK = np.zeros((2, 20, 30), bool)
TOOTH_MASK[4:10, 6:15] = LESION_MASK[5:7, 7:10] = True
_TOOTH_36 = {"label": 36, "fdi": 36, "type": ToothType.MOLAR, "confidence": 0.9}
_CBCT_MOLAR = CbctTooth(
    **_TOOTH_36, centroid_mm=(-4.7, 13.7, -29.25), volume_mm3=1.92, length_mm=1.6, metal=False
)
_XRAY_MOLAR = XrayTooth(**_TOOTH_36, box=(6, 4, 15, 10))
_LESION = Lesion(
    fdi=36, tooth_label=36, box=(7, 5, 10, 7), area_px=6, area_mm2=None, tooth_share=0.1, confidence=0.8
)
