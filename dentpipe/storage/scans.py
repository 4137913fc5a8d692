"""Scans and their labels. A scan's directory, `patients/<patient>/<content hash>/`, holds its results."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from dentpipe.storage import files
from dentpipe.storage.home import Home
from dentpipe.storage.records import Record
from dentpipe.tasks.spec import Modality

if TYPE_CHECKING:  # Listing scans must not import the imaging libraries.
    from dentpipe.imaging.labels import Labels
    from dentpipe.imaging.radiograph import Radiograph
    from dentpipe.imaging.volume import Volume

RECORD_FILENAME = "scan.json"
PIXELS_FILENAME = "pixels.npz"
LABELS_FILENAME = "labels.json"
REVIEW_FILENAME = "review.json"
REPLACED_SCANS_FILENAME = ".former.json"


class ScanRecord(Record):
    """A scan's metadata. No field identifies a person."""

    content_hash: str
    patient: str
    cohort: str
    site: str
    modality: Annotated[Modality, Field(alias="kind")]
    format: str
    shape: list[int]
    spacing: list[float] | None = None
    scanner: str | None = None
    month: str | None = None
    split: str | None = None
    has_explicit_orientation: Annotated[bool, Field(alias="orientation_stated")] = False
    ingested_at: Annotated[str, Field(alias="arrived_at")] = Field(default_factory=files.get_timestamp)
    batch_started_at: Annotated[str | None, Field(alias="delivered_at")] = None


class LabelRecord(Record):
    digest: str
    kinds: list[str]


@dataclass(frozen=True)
class StoredScan:
    """A snapshot of a scan's record and directory listing."""

    location: str
    """Its directory as a string: creating `Path` objects would take a third of the time of a status query."""
    record: ScanRecord

    @property
    def directory(self) -> Path:
        return Path(self.location)

    @cached_property
    def entries(self) -> frozenset[str]:
        return frozenset(files.list_entries(self.location))

    @cached_property
    def label_record(self) -> LabelRecord | None:
        path = f"{self.location}/{LABELS_FILENAME}"
        return LabelRecord.read(path) if LABELS_FILENAME in self.entries else None

    @property
    def label_kinds(self) -> list[str]:
        return self.label_record.kinds if self.label_record else []

    @property
    def has_review(self) -> bool:
        return REVIEW_FILENAME in self.entries

    def reload_entries(self) -> StoredScan:
        return StoredScan(self.location, self.record)

    def load(self) -> Volume | Radiograph:
        from dentpipe.imaging.serialization import load_scan

        return load_scan(self.directory / PIXELS_FILENAME)

    def load_rotation_count(self) -> int:
        from dentpipe.imaging.serialization import load_rotation_count

        return load_rotation_count(self.directory / PIXELS_FILENAME)

    def load_labels(self) -> Labels | None:
        from dentpipe.imaging.labels import Labels

        record = self.label_record
        return Labels.load(self.directory / f"labels-{record.digest}.npz") if record else None


def put_scan(home: Home, record: ScanRecord, scan: Volume | Radiograph) -> None:
    """Store `scan`, or only update its record if this patient already has it."""
    from dentpipe.imaging.serialization import save_scan

    directory = _get_scan_directory(home, record.patient, record.content_hash)
    if not (directory / PIXELS_FILENAME).exists():
        home.check_free_space()
        files.remove_partial_writes(directory)
        with files.create_atomic_file(directory / PIXELS_FILENAME) as temp_path:
            save_scan(scan, temp_path)
    put_record(home, record)


def put_record(home: Home, record: ScanRecord) -> None:
    """Write the record, which commits the scan."""
    record.write(_get_scan_directory(home, record.patient, record.content_hash) / RECORD_FILENAME)


def get_scan(home: Home, patient: str, content_hash: str) -> StoredScan | None:
    return _read_scan(str(_get_scan_directory(home, patient, content_hash)))


def list_patients(home: Home) -> list[str]:
    return files.list_entries(home.patients_directory)


def list_patient_scans(home: Home, patient: str) -> list[StoredScan]:
    return _list_scans(str(home.patients_directory / patient))


def list_all_scans(home: Home) -> list[StoredScan]:
    root = str(home.patients_directory)
    return [scan for patient in list_patients(home) for scan in _list_scans(f"{root}/{patient}")]


def _list_scans(directory: str) -> list[StoredScan]:
    return [scan for name in files.list_entries(directory) if (scan := _read_scan(f"{directory}/{name}"))]


def _read_scan(directory: str) -> StoredScan | None:
    record = ScanRecord.read(f"{directory}/{RECORD_FILENAME}")
    return StoredScan(directory, record) if record else None


def read_replaced_scans(home: Home, patient: str) -> dict[str, str]:
    """Return the `ingested_at` of each of the patient's replaced scans, by content hash."""
    return files.read_json(home.patients_directory / patient / REPLACED_SCANS_FILENAME) or {}


def find_training_patients(
    home: Home, scans: Iterable[StoredScan], training_hashes: Iterable[str]
) -> set[str]:
    """Return the patients with a scan in `training_hashes`. For labelled scans, replaced scans count too."""
    hashes, patients = set(training_hashes), set()
    for scan in scans:
        replaced_scans = read_replaced_scans(home, scan.record.patient) if scan.label_record else ()
        if not hashes.isdisjoint([scan.record.content_hash, *replaced_scans]):
            patients.add(scan.record.patient)
    return patients


def remove_scan(home: Home, patient: str, content_hash: str, new_patient_id: str | None = None) -> None:
    """Remove a scan with its labels and results, and record its hash, since a model may have trained on it.

    The hash is also recorded for `new_patient_id`, the patient of the scan that replaces it.
    """
    if scan := get_scan(home, patient, content_hash):
        replaced_scans = read_replaced_scans(home, patient) | {content_hash: scan.record.ingested_at}
        for name in {patient, new_patient_id or patient}:
            path = home.patients_directory / name / REPLACED_SCANS_FILENAME
            files.write_json(path, read_replaced_scans(home, name) | replaced_scans)
    files.remove_directory(_get_scan_directory(home, patient, content_hash))
    if not files.list_entries(home.patients_directory / patient):
        remove_patient(home, patient)


def remove_patient(home: Home, patient: str) -> None:
    files.remove_directory(home.patients_directory / patient)


def put_labels(home: Home, patient: str, content_hash: str, labels: Labels) -> None:
    """Replace the scan's labels."""
    directory = _get_scan_directory(home, patient, content_hash)
    record = LabelRecord(digest=labels.compute_digest(), kinds=labels.kinds)
    path = directory / f"labels-{record.digest}.npz"
    with files.create_atomic_file(path) as temp_path:
        labels.save(temp_path)
    record.write(directory / LABELS_FILENAME)
    for old_path in set(directory.glob("labels-*.npz")) - {path}:
        old_path.unlink()


def remove_labels(home: Home, patient: str, content_hash: str) -> None:
    directory = _get_scan_directory(home, patient, content_hash)
    for path in [directory / LABELS_FILENAME, *directory.glob("labels-*.npz")]:
        path.unlink(missing_ok=True)


def move_labels_and_review(source: StoredScan, target: StoredScan) -> None:
    patterns = ("labels-*.npz", LABELS_FILENAME, "accepted-*.npz", REVIEW_FILENAME)  # Arrays before records.
    for path in [path for pattern in patterns for path in source.directory.glob(pattern)]:
        path.replace(target.directory / path.name)


def _get_scan_directory(home: Home, patient: str, content_hash: str) -> Path:
    return home.patients_directory / patient / content_hash
