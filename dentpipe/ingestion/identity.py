"""The patient id of a scan, and the other fields that are read from its DICOM header."""

import re
from contextlib import suppress
from copy import replace
from datetime import date

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import Format, wrap_parse_errors
from dentpipe.imaging.orientation import get_axis_code
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion.file_types import get_header
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.manifest import is_placeholder
from dentpipe.ingestion.records import DicomReferences
from dentpipe.ingestion.source import Scan, ScanSource

_IDENTITY_TAGS = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
    *("SeriesInstanceUID", "FrameOfReferenceUID"),
)
_SCANNER_TAGS = ("Manufacturer", "ManufacturerModelName")


def resolve_patient_id(manifest_id: str | None, header_id: str) -> str | None:
    """Return `manifest_id`, or `header_id` if that is missing or lacks only the leading zeros."""
    header_id = "" if is_placeholder(header_id) or header_id == "0" else header_id
    if not manifest_id or is_placeholder(manifest_id):
        return header_id or None
    return header_id if manifest_id.isdigit() and header_id.lstrip("0") == manifest_id else manifest_id


def restore_leading_zeros(identities: IdentityStore, source: ScanSource, site: str) -> ScanSource:
    """Pad the manifest id of a non-DICOM `source` to the width recorded from the patient's DICOM."""
    if (patient_id := source.row.patient) and source.format != Format.DICOM:
        width = identities.get_value(identities.compute_hmac("id's width", site.casefold(), patient_id))
        return replace(source, row=source.row._replace(patient=patient_id.zfill(int(width or 0))))
    return source


def record_id_width(identities: IdentityStore, source: ScanSource, site: str, header_id: str) -> None:
    """Record the width of `header_id`, or no width if headers conflict, as 731 and 00731 do."""
    bare_id, width = header_id.lstrip("0"), str(len(header_id))
    if bare_id.isdigit() and bare_id in (header_id, source.row.patient):
        key = identities.compute_hmac("id's width", site.casefold(), bare_id)
        identities.set_value(key, width if identities.get_value(key) in (None, width) else "")


def read_tags(source: ScanSource) -> dict[str, str]:
    """Return the non-empty identity and scanner tags; none if `source` is not readable DICOM."""
    if source.format == Format.DICOM:
        from dentpipe.imaging.dicom.header import INVALID_DICOM, get_tag_text, open_dicom

        with suppress(UnusableScanError):
            dataset = open_dicom(source.files[0].get_local_path())
            with wrap_parse_errors(INVALID_DICOM):
                names = _IDENTITY_TAGS + _SCANNER_TAGS
                return {name: value for name in names if (value := get_tag_text(dataset, name))}
    return {}


def build_dicom_references(source: ScanSource, scan: Scan, tags: dict[str, str]) -> DicomReferences:
    from dentpipe.imaging.dicom.series import sort_slices

    headers = [get_header(file) for file in source.files]
    references = DicomReferences(
        tags={name: tags[name] for name in _IDENTITY_TAGS if name in tags},
        sop_class=headers[0].sop_class,
        instance_uids=[headers[0].instance_uid],
    )
    if not isinstance(scan, Volume):
        return references
    slices, affine = sort_slices(headers, source.row.orientation)
    with suppress(UnusableScanError):  # Viewers use the header's geometry even if the manifest overrides it.
        affine = source.read_header_affine()
    references = replace(references, axis_code=get_axis_code(scan.affine), affine=affine.tolist())
    if len(headers) == 1:
        return replace(references, frame_numbers=[slice_.frame_index + 1 for slice_ in slices])
    return replace(references, instance_uids=[slice_.header.instance_uid for slice_ in slices])


def get_scanner_name(tags: dict[str, str]) -> str | None:
    """Return the manufacturer and model, or None if they contain part of the patient's name or id."""
    scanner = " ".join(tags[name] for name in _SCANNER_TAGS if name in tags)
    patient_tokens = re.findall(
        r"[^\W_]{4,}", f"{tags.get('PatientName', '')} {tags.get('PatientID', '')}".lower()
    )
    return None if any(token in scanner.lower() for token in patient_tokens) else scanner[:80] or None


def parse_month(text: str | None) -> str | None:
    """Return YYYY-MM of an ISO or DICOM date. The day is omitted, since it could identify a visit."""
    with suppress(ValueError):
        return date.fromisoformat((text or "").replace(".", "")).isoformat()[:7]
    return None
