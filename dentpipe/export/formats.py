"""The export formats."""

from enum import StrEnum


class ExportFormat(StrEnum):
    SEG = "seg"
    NIFTI = "nifti"
    PNG = "png"
    STL = "stl"
    CSV = "csv"
