"""Assigning patients to the train, validation and test splits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from dentpipe.errors import DentpipeError
from dentpipe.storage.files import compute_fingerprint
from dentpipe.storage.home import Home
from dentpipe.storage.scans import StoredScan, list_patient_scans, list_patients, read_replaced_scans
from dentpipe.tasks.registry import get_task

TRAIN_FRACTION, VALIDATION_FRACTION = 0.7, 0.15


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


@dataclass(frozen=True, eq=False)
class Patient:
    scans: list[StoredScan]
    ingestion_times: dict[str, str]
    """By content hash, including scans that have been replaced."""

    @cached_property
    def first_scan(self) -> tuple[str, str]:
        """The ingestion time and content hash of the first scan, which later scans do not change."""
        return min((time, content_hash) for content_hash, time in self.ingestion_times.items())

    @cached_property
    def explicit_split(self) -> Split | None:
        """The split in the manifests. If they conflict, test takes precedence, then validation."""
        splits = {scan.record.split for scan in self.scans}
        return next((split for split in reversed(Split) if split in splits), None)

    @cached_property
    def split(self) -> Split:
        """Derived from the first scan's content hash, so it is stable across homes and over time."""
        if self.explicit_split:
            return self.explicit_split
        hash_fraction = int(compute_fingerprint("split", self.first_scan[1]), 16) / 16**16
        if hash_fraction < TRAIN_FRACTION:
            return Split.TRAIN
        return Split.VALIDATION if hash_fraction < TRAIN_FRACTION + VALIDATION_FRACTION else Split.TEST

    def has_scan_in(self, content_hashes: Collection[str]) -> bool:
        return any(content_hash in content_hashes for content_hash in self.ingestion_times)

    def filter_scans(self, cohorts: Collection[str]) -> list[StoredScan]:
        """Return the scans in `cohorts`, or all scans if `cohorts` is empty."""
        return [scan for scan in self.scans if not cohorts or scan.record.cohort in cohorts]


def load_patients(home: Home, cohorts: Collection[str]) -> list[Patient]:
    """Return the patients with a scan in `cohorts`, in ingestion order."""
    patients = []
    for pseudonym in list_patients(home):
        if scans := list_patient_scans(home, pseudonym):
            ingestion_times = {scan.record.content_hash: scan.record.ingested_at for scan in scans}
            patients.append(Patient(scans, ingestion_times | read_replaced_scans(home, pseudonym)))
    known_cohorts = {scan.record.cohort for patient in patients for scan in patient.scans}
    if unknown_names := sorted(set(cohorts) - known_cohorts):
        raise DentpipeError(f"There is no cohort {unknown_names[0]!r}. `dentpipe status` lists the cohorts.")
    selected_patients = (patient for patient in patients if patient.filter_scans(cohorts))
    return sorted(selected_patients, key=lambda patient: patient.first_scan)


def select_held_out_scans(
    patients: Sequence[Patient], model: str, cohorts: Collection[str], training_hashes: Collection[str]
) -> list[StoredScan]:
    """Return the labelled scans of patients that are not in `training_hashes` or reserved for training."""
    return [
        scan
        for patient in patients
        if patient.explicit_split in (None, Split.TEST) and not patient.has_scan_in(training_hashes)
        for scan in patient.filter_scans(cohorts)
        if get_task(model).accepts_labels(scan.label_kinds)
    ]
