"""The records of the identity store. Aliases are its column names and JSON keys."""

import json
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field, field_validator

from dentpipe.errors import ErrorCode
from dentpipe.storage.records import Record

_LEGACY_ERROR_CODES = {
    "State this copy's orientation in the manifest too, or remove it.": ErrorCode.ORIENTATION_CONFLICT,
    "Remove it. The longer series is kept.": ErrorCode.PARTIAL_SERIES,
}
"""By remediation, for rejections that were stored as three lines of text without a code."""


class SourceState(StrEnum):
    INGESTED = "taken"
    REJECTED = "refused"


class Rejection(Record):
    subject: str
    """`scan` or `label`."""
    reason: str
    remediation: Annotated[str, Field(alias="remedy")]
    code: ErrorCode


class SourceRecord(Record):
    """One path at which a scan, or a quarantined label file, was discovered."""

    id: str
    cohort: str
    root: str
    path: str
    signature: str = ""
    """The fingerprint of the files, a space, and the fingerprint of the manifest row and site."""
    state: SourceState = SourceState.INGESTED
    patient: str | None = None
    has_patient_id: Annotated[bool, Field(alias="named")] = False
    scan_hash: Annotated[str | None, Field(alias="scan")] = None
    version_keys: Annotated[str, Field(alias="lineage")] = ""
    """Space-separated keys, of which a later version of the same scan shares at least one."""
    labels_signature: Annotated[str, Field(alias="labels")] = ""
    conflicting_scan_hash: Annotated[str | None, Field(alias="contests")] = None
    """The stored scan that caused the rejection: the same scan with another patient, or a better version."""
    rejection: Annotated[Rejection | None, Field(alias="problem")] = None
    is_present: Annotated[bool, Field(alias="present")] = True

    @field_validator("rejection", mode="before")
    @classmethod
    def _parse_rejection(cls, value: Any) -> Any:
        if not (value and isinstance(value, str)):
            return value or None
        if value.startswith("{"):
            return Rejection.from_stored(json.loads(value))
        subject, reason, remediation = value.split("\n", 2)
        code = _LEGACY_ERROR_CODES.get(remediation, ErrorCode.UNUSABLE_SCAN)
        return Rejection(subject=subject, reason=reason, remediation=remediation, code=code)

    @property
    def files_key(self) -> str:
        """Identifies the files in their current state, independently of the manifest."""
        return self.id + self.signature.partition(" ")[0]

    @property
    def is_superseded(self) -> bool:
        """Whether it was rejected because `conflicting_scan_hash` is a better version of it."""
        codes = (ErrorCode.ORIENTATION_CONFLICT, ErrorCode.PARTIAL_SERIES)
        return self.rejection is not None and self.rejection.code in codes


class DicomReferences(Record):
    """The identity and UIDs of a scan's DICOM files, which a reidentified export refers to."""

    tags: dict[str, str]
    sop_class: str
    instance_uids: Annotated[list[str], Field(alias="instances")]
    """For a series, in the slice order of `axis_code`."""
    axis_code: Annotated[str | None, Field(alias="axes")] = None
    affine: list[list[float]] | None = None
    frame_numbers: Annotated[list[int] | None, Field(alias="frames")] = None
    """For a multi-frame file, the 1-based frame of each slice."""
