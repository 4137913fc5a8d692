"""Write a scan's masks and images as DICOM, under its pseudonym or its original identity."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import config
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, TM, validate_value

from dentpipe.export.seg import build_segmentation, build_segments, rewrite_references
from dentpipe.imaging.dicom.write import build_ct_datasets, build_xray_dataset, write_datasets
from dentpipe.imaging.orientation import reorder_axes
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.records import DicomReferences
from dentpipe.storage.scans import ScanRecord
from dentpipe.tasks.spec import MaskExport

_MATCHING_KEYWORDS = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
"""A PACS matches on these tags, so they are restored even if their values are invalid."""


@dataclass(frozen=True)
class DicomIdentity:
    """The patient and study of the exported objects."""

    tags: dict[str, str]
    seed: str
    """For the UIDs that are not in `tags`."""
    references: DicomReferences | None = None
    """The original images, if a SEG can refer to them."""


def build_pseudonymous_identity(identities: IdentityStore, record: ScanRecord) -> DicomIdentity:
    tags = {
        "PatientID": record.patient,
        "PatientName": f"{record.patient}^",
        "StudyID": record.content_hash[:12],
        "PatientIdentityRemoved": "YES",
        "DeidentificationMethod": "dentpipe: pseudonym, new UIDs, no other tags kept",
    }
    return DicomIdentity(tags, identities.compute_hmac("export", record.patient, record.content_hash))


def restore_identity(identities: IdentityStore, record: ScanRecord) -> DicomIdentity:
    references = identities.get_dicom_references(record.content_hash)
    _, patient_id = identities.get_patient(record.patient) or (None, record.patient)
    tags = {"PatientID": patient_id} | {
        keyword: value
        for keyword, value in (references.tags if references else {}).items()
        if keyword in _MATCHING_KEYWORDS or _is_valid_tag_value(keyword, value)
    }
    has_uids = {"StudyInstanceUID", "SeriesInstanceUID"} <= tags.keys()
    if not (references and has_uids and references.sop_class and all(references.instance_uids)):
        references = None
        tags.pop("SeriesInstanceUID", None)
    if not (references and references.axis_code):
        tags.pop("FrameOfReferenceUID", None)
    seed = identities.compute_hmac("reidentified export", record.patient, record.content_hash)
    return DicomIdentity(tags, seed, references)


def _is_valid_tag_value(keyword: str, value: str) -> bool:
    vr = dictionary_VR(keyword)
    try:
        validate_value(vr, value, config.RAISE)
        {"DA": DA, "TM": TM}.get(vr, str)(value)
    except ValueError:
        return False
    if vr == "PN" and any(component_group.count("^") > 4 for component_group in value.split("=")):
        return False
    return value in ("M", "F", "O") if keyword == "PatientSex" else "\\" not in value


def write_images(scan: Volume | Radiograph, identity: DicomIdentity, directory: Path) -> None:
    """Write the images that a SEG refers to if `identity` has no `references`."""
    if isinstance(scan, Volume):
        scan = reorder_axes(scan, "LPS")
        write_datasets(build_ct_datasets(scan, identity.tags, identity.seed), scan.voxels, directory)
    else:
        image = build_xray_dataset(scan, identity.tags, identity.seed)
        write_datasets([image], scan.to_file_orientation(scan.pixels)[None], directory)


def write_seg(
    scan: Radiograph | None, mask: Any, export: MaskExport, identity: DicomIdentity, key: str, path: Path
) -> None:
    """Write `mask`: a Volume, or an upright array of the X-ray `scan`. The UIDs derive from `key`."""
    references = identity.references
    if scan:
        images = [build_xray_dataset(scan, identity.tags, identity.seed)]
        mask = scan.to_file_orientation(mask)[None]
    else:
        volume = reorder_axes(mask, references.axis_code if references and references.axis_code else "LPS")
        volume = Volume(volume.voxels, np.array(references.affine)) if references else volume
        images, mask = build_ct_datasets(volume, identity.tags, identity.seed), volume.voxels
    mask = mask.astype(np.uint8, copy=False)
    if not (segments := build_segments(mask, export.classes)):  # A SEG must have at least one segment.
        return
    seg = build_segmentation(mask, segments, images, export.name, key)
    if references:
        uids = references.instance_uids * (len(images) if references.frame_numbers else 1)
        targets = zip_longest(uids, references.frame_numbers or [])
        generated_uids = [image.SOPInstanceUID for image in images]
        rewrite_references(seg, references.sop_class, dict(zip(generated_uids, targets, strict=True)))
    seg.save_as(path, enforce_file_format=True)
