"""Read a radiograph from one DICOM file."""

from pydicom.pixels import apply_color_lut

from dentpipe.imaging.dicom.header import INVALID_DICOM, DicomHeader, get_tag_text, open_dicom
from dentpipe.imaging.dicom.pixels import detect_bit_shift, read_frame
from dentpipe.imaging.formats import MAX_PIXELS, check_size, wrap_parse_errors
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.raster import build_radiograph

_INTRAORAL_UID = "1.2.840.10008.5.1.4.1.1.1.3"


def read_xray(header: DicomHeader, orientation: str | None = None) -> Radiograph:
    check_size(header.shape[0] * header.shape[1], MAX_PIXELS, "pixels")
    dataset, frame = open_dicom(header.path), header.frames[0]
    has_palette = get_tag_text(dataset, "PhotometricInterpretation") == "PALETTE COLOR"
    invert = not has_palette and header.is_inverted != (frame.slope < 0)
    pixels = read_frame(header, bit_shift=detect_bit_shift(header), invert=invert)
    if has_palette:
        with wrap_parse_errors(INVALID_DICOM):
            pixels = apply_color_lut(pixels, dataset)[..., :3]
    modality = "IO" if header.sop_class.startswith(_INTRAORAL_UID) else get_tag_text(dataset, "Modality")
    directions = get_tag_text(dataset, "PatientOrientation").upper().split("\\")
    return build_radiograph(
        pixels,
        override=orientation,
        header_orientation="".join(direction.strip()[:1] for direction in directions),
        spacing=(frame.spacing[0], frame.spacing[-1]) if frame.spacing and min(frame.spacing) > 0 else None,
        intraoral={"IO": True, "PX": False}.get(modality),
    )
