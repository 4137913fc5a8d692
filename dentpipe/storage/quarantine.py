"""The scans and labels that ingestion rejected."""

from typing import Annotated

from pydantic import Field

from dentpipe.storage.files import get_timestamp, list_entries
from dentpipe.storage.home import Home
from dentpipe.storage.records import Record


class QuarantineRecord(Record):
    id: str
    cohort: str
    site: str
    reason: str
    remediation: Annotated[str, Field(alias="remedy")]
    patient: str | None = None
    subject: str = "scan"
    """`scan` or `label`."""
    step: str = "intake"
    """The step that rejected it."""
    created_at: Annotated[str, Field(alias="at")] = Field(default_factory=get_timestamp)


def put_quarantine_record(home: Home, record: QuarantineRecord) -> None:
    record.write(home.quarantine_directory / f"{record.id}.json")


def remove_quarantine_record(home: Home, quarantine_id: str) -> None:
    (home.quarantine_directory / f"{quarantine_id}.json").unlink(missing_ok=True)


def list_quarantine_ids(home: Home) -> list[str]:
    return [name.removesuffix(".json") for name in list_entries(home.quarantine_directory)]


def read_quarantine_records(home: Home) -> list[QuarantineRecord]:
    directory = home.quarantine_directory
    return [record for name in list_entries(directory) if (record := QuarantineRecord.read(directory / name))]
