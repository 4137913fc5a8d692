"""CPU time of DICOM frame reads, against pydicom's own: python benchmarks/readers.py

dentpipe parses each header once, to sort the slices, and then passes the pixel data's byte offset to
pydicom's decoder. `pydicom.pixels.pixel_array(path, index=...)` parses the header again for every frame.
Both variants below include the first parse. The volume is 400x400x400 int16, uncompressed.
"""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import pixel_array
from tabulate import tabulate

from dentpipe.imaging.dicom.header import DicomHeader, read_header
from dentpipe.imaging.dicom.pixels import read_frame
from dentpipe.imaging.dicom.write import attach_pixel_data, build_ct_datasets
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series

SIZE = 400
READERS: dict[str, Callable[[DicomHeader, int], np.ndarray]] = {
    "dentpipe": read_frame,
    "pixel_array": lambda header, index: pixel_array(header.path, index=index),
}


def write_enhanced_ct(volume: Volume, path: Path, *, undefined_length: bool) -> list[Path]:
    images = build_ct_datasets(volume, {}, "benchmark")
    dataset = attach_pixel_data(images[0], volume.voxels)
    dataset.PerFrameFunctionalGroupsSequence = [Dataset() for _ in images]
    for frame_groups, image in zip(dataset.PerFrameFunctionalGroupsSequence, images, strict=True):
        frame_groups.PlanePositionSequence = [Dataset()]
        frame_groups.PlanePositionSequence[0].ImagePositionPatient = image.ImagePositionPatient
    dataset["PerFrameFunctionalGroupsSequence"].is_undefined_length = undefined_length
    dataset.save_as(path, enforce_file_format=True)
    return [path]


def measure_cpu_seconds(paths: list[Path], read: Callable[[DicomHeader, int], np.ndarray]) -> float:
    def sum_frames() -> int:
        headers = map(read_header, paths)
        return sum(
            int(read(header, index)[0, 0]) for header in headers for index in range(len(header.frames))
        )

    assert sum_frames() == SIZE
    return min(timeit.repeat(sum_frames, timer=time.process_time, repeat=3, number=1))


if __name__ == "__main__":
    volume = Volume(np.ones((SIZE,) * 3, np.int16), np.diag([0.3, 0.3, 0.3, 1]))
    with tempfile.TemporaryDirectory() as directory:
        layouts = {
            "one file per slice": write_dicom_series(volume, Path(directory, "series")),
            "multi-frame": write_enhanced_ct(volume, Path(directory, "a.dcm"), undefined_length=False),
            "multi-frame, undefined-length sequence": write_enhanced_ct(
                volume, Path(directory, "b.dcm"), undefined_length=True
            ),
        }
        rows = [
            {"layout": layout}
            | {f"{name}, CPU s": measure_cpu_seconds(paths, read) for name, read in READERS.items()}
            for layout, paths in layouts.items()
        ]
    print(tabulate(rows, headers="keys", floatfmt=".2f"))
