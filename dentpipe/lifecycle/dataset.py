"""The labelled scans of one training run."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from dentpipe.errors import DentpipeError
from dentpipe.imaging.labels import Labels
from dentpipe.lifecycle.splits import Patient, Split, load_patients
from dentpipe.storage.files import compute_fingerprint
from dentpipe.storage.home import Home
from dentpipe.storage.reviews import load_accepted_labels, read_accepted_record
from dentpipe.storage.scans import LabelRecord, StoredScan
from dentpipe.tasks.registry import get_task

FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class LabelledScan:
    patient: Patient
    scan: StoredScan
    record: LabelRecord
    is_from_review: bool = False
    """Whether its labels are a prediction that a reviewer accepted."""

    @property
    def id(self) -> str:
        return self.scan.record.content_hash

    def has_changed(self) -> bool:
        """Return whether the stored labels differ from `record`."""
        scan = self.scan.reload_entries()
        return self.record != (read_accepted_record(scan) if self.is_from_review else scan.label_record)

    def load_labels(self) -> Labels:
        scan = self.scan.reload_entries()
        labels = load_accepted_labels(scan) if self.is_from_review else scan.load_labels()
        if labels is None:
            raise DentpipeError(f"The labels of scan {self.id} were removed during training. Train again.")
        return labels


@dataclass(frozen=True)
class LabelledDataset:
    samples: list[LabelledScan]
    """Of all three splits, sorted by content hash."""

    @classmethod
    def load(cls, home: Home, model: str, cohorts: Collection[str]) -> Self:
        samples = [
            sample
            for patient in load_patients(home, cohorts)
            for scan in patient.filter_scans(cohorts)
            if (sample := _build_sample(patient, scan, model))
        ]
        dataset = cls(sorted(samples, key=lambda sample: sample.id))
        if not samples:
            raise DentpipeError(
                f"No selected scan has labels for {model}. `dentpipe status` counts labelled scans."
            )
        if not dataset.select_splits(Split.TRAIN):
            raise DentpipeError(
                "No labelled patient is in the train split. Add patients, or set splits in the manifest."
            )
        return dataset

    def select_splits(self, *splits: Split) -> list[LabelledScan]:
        return [sample for sample in self.samples if sample.patient.split in splits]

    @property
    def used(self) -> list[LabelledScan]:
        """Includes the validation split, because thresholds and hyperparameters are selected on it."""
        return self.select_splits(Split.TRAIN, Split.VALIDATION)

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(
            [(sample.id, sample.record.digest, sample.patient.split) for sample in self.used]
        )

    def count_patients(self) -> dict[str, int]:
        counts = Counter(patient.split for patient in {sample.patient for sample in self.samples})
        return {split.value: counts[split] for split in Split}

    def build_folds(self) -> list[list[LabelledScan]]:
        """Assign the train patients round-robin in ingestion order, so that new patients change no fold."""
        samples = self.select_splits(Split.TRAIN)
        patients = sorted({sample.patient for sample in samples}, key=lambda patient: patient.first_scan)
        if len(patients) < FOLD_COUNT:
            raise DentpipeError(
                f"Cross-validation needs {FOLD_COUNT} patients in the train split; got {len(patients)}."
            )
        folds = {patient: index % FOLD_COUNT for index, patient in enumerate(patients)}
        return [[sample for sample in samples if folds[sample.patient] == fold] for fold in range(FOLD_COUNT)]


def _build_sample(patient: Patient, scan: StoredScan, model: str) -> LabelledScan | None:
    """Prefer the ground truth. An accepted prediction is used only in the train split."""
    task = get_task(model)
    if scan.label_record and task.accepts_labels(scan.label_kinds):
        return LabelledScan(patient, scan, scan.label_record)
    record = read_accepted_record(scan) if patient.split == Split.TRAIN else None
    if record and task.accepts_labels(record.kinds):
        return LabelledScan(patient, scan, record, is_from_review=True)
    return None
