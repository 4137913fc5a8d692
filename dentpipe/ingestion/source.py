"""A discovered scan: its files, manifest row and label files."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import VOLUME_FORMATS, Format, detect_format
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.read import read_dicom, read_scan
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.volume_files import read_affine
from dentpipe.ingestion.file_types import get_header
from dentpipe.ingestion.files import SourceFile
from dentpipe.ingestion.manifest import ManifestRow

type Scan = Volume | Radiograph


class LabelFormat(StrEnum):
    POINTS = "points"
    COCO = "coco"
    YOLO = "yolo"
    SEG = "seg"
    MASK = "mask"  # An image or volume of class ids.


@dataclass(frozen=True, slots=True)
class LabelFile:
    file: SourceFile
    format: LabelFormat
    class_names_file: SourceFile | None = None
    qualifier: str = ""
    """For COCO, the image name. For a mask, its directory name or suffix, such as `masks` or `teeth`."""


@dataclass(slots=True)
class ScanSource:
    path: str
    """The file, or the directory of the series."""
    files: list[SourceFile]
    format: str = ""
    series_key: str = ""
    uid: str = ""
    is_pending: bool = False
    error: UnusableScanError | None = None
    row: ManifestRow = field(default=ManifestRow())
    labels: tuple[LabelFile, ...] = ()
    name: str = ""
    """The name of its output directory in `predict`."""

    @property
    def has_explicit_orientation(self) -> bool:
        return self.row.orientation is not None

    def read_scan(self) -> Scan:
        if self.error:
            raise self.error
        if self.format == Format.DICOM:
            return read_dicom([get_header(file) for file in self.files], self.row.orientation)
        return read_scan(self.files[0].get_local_path(), self.row.orientation)

    def read_header_affine(self) -> np.ndarray:
        """Return a volume's affine without the manifest's orientation override. Reads no voxels."""
        path = self.files[0].get_local_path()
        if (file_format := detect_format(path)) and file_format in VOLUME_FORMATS:
            return read_affine(path, file_format)
        from dentpipe.imaging.dicom.series import sort_slices

        return sort_slices([get_header(file) for file in self.files], None)[1]
