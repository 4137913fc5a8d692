"""DICOM headers, pixel data, series geometry and writing."""

import logging
import warnings

import pydicom

# pydicom's warnings quote the invalid value, which can be a patient name or id.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", module=r"pydicom\.")
