from collections import Counter

import numpy as np
import pytest

from dentpipe.errors import DentpipeError
from dentpipe.imaging.labels import Labels
from dentpipe.lifecycle.dataset import LabelledDataset
from dentpipe.lifecycle.splits import Patient, Split, load_patients, select_held_out_scans
from dentpipe.storage.home import Home
from dentpipe.storage.scans import ScanRecord, put_labels, put_record, remove_scan
from dentpipe.tasks.spec import Modality

CARIES = "caries"


@pytest.fixture
def home(tmp_path):
    return Home.open(tmp_path / "home")


def add_scan(home, patient, scan, day=1, split=None, lesion=True):
    fields = {"cohort": "north", "site": "north", "modality": Modality.XRAY, "format": "png", "shape": [1, 1]}
    timestamp = f"2024-01-{day:02d}"
    put_record(
        home, ScanRecord(content_hash=scan, patient=patient, split=split, ingested_at=timestamp, **fields)
    )
    put_labels(home, patient, scan, Labels(caries=np.full((1, 1), lesion)))


def get_splits(home):
    return {patient.scans[0].record.patient: patient.split for patient in load_patients(home, [])}


def list_held_out_hashes(home, trained_on):
    return [
        scan.record.content_hash
        for scan in select_held_out_scans(load_patients(home, []), CARIES, [], trained_on)
    ]


def test_split_fractions_are_70_15_15():
    counts = Counter(Patient([], {f"scan-{number}": ""}).split for number in range(10_000))
    assert [counts[split] / 10_000 for split in Split] == pytest.approx([0.7, 0.15, 0.15], abs=0.015)


def test_splits_and_folds_are_stable_when_scans_are_added_or_replaced(home):
    for number in range(20):
        add_scan(home, f"p{number}", f"first-{number}")
    before, folds = get_splits(home), LabelledDataset.load(home, CARIES, []).build_folds()
    assert set(before.values()) == set(Split)
    for number in range(20):
        add_scan(home, f"p{number}", f"another-{number}", day=2)
        add_scan(home, f"newcomer{number}", f"new-{number}", day=3)
        remove_scan(home, f"p{number}", f"first-{number}")
    assert get_splits(home).items() >= before.items()

    def get_fold_patients(fold):
        return {sample.scan.record.patient for sample in fold}

    new_folds = LabelledDataset.load(home, CARIES, []).build_folds()
    assert all(
        get_fold_patients(old) <= get_fold_patients(new) for old, new in zip(folds, new_folds, strict=True)
    )
    assert sum(len(get_fold_patients(fold)) for fold in new_folds) == list(get_splits(home).values()).count(
        Split.TRAIN
    )


def test_manifest_split_applies_to_the_patient_and_conflict_means_test(home):
    for patient, splits in {"a": ("train", None), "b": (None, "validation"), "c": ("train", "test")}.items():
        for number, split in enumerate(splits):
            add_scan(home, patient, f"{patient}{number}", split=split)
    assert get_splits(home) == {"a": "train", "b": "validation", "c": "test"}
    assert [sample.id for sample in LabelledDataset.load(home, CARIES, []).used] == ["a0", "a1", "b0", "b1"]
    assert list_held_out_hashes(home, set()) == ["c0", "c1"]


def test_training_patient_is_not_held_out_even_after_the_scan_is_replaced(home):
    for patient, scan in [("a", "seen"), ("a", "sibling"), ("b", "unrelated")]:
        add_scan(home, patient, scan)
    assert list_held_out_hashes(home, {"seen"}) == ["unrelated"]
    remove_scan(home, "a", "seen")
    assert list_held_out_hashes(home, {"seen"}) == ["unrelated"]


def test_fingerprint_depends_only_on_training_labels(home):
    def get_fingerprint():
        return LabelledDataset.load(home, CARIES, []).fingerprint

    add_scan(home, "a", "a0", split="train")
    before = get_fingerprint()
    add_scan(home, "b", "b0", split="test")
    assert get_fingerprint() == before
    add_scan(home, "a", "a0", split="train", lesion=False)
    assert get_fingerprint() != before


@pytest.mark.parametrize(
    ("model", "cohorts", "message"),
    [
        (CARIES, ["south"], "no cohort 'south'"),
        ("cbct-teeth", [], "has labels for cbct-teeth"),
        (CARIES, ["north"], "in the train split"),
    ],
)
def test_empty_dataset_raises_with_the_cause(home, model, cohorts, message):
    add_scan(home, "a", "a0", split="test")
    with pytest.raises(DentpipeError, match=message):
        LabelledDataset.load(home, model, cohorts)
