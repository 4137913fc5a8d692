from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.imaging.labels import Labels
from dentpipe.lifecycle import budget
from dentpipe.lifecycle.dataset import LabelledDataset
from dentpipe.lifecycle.erasure import erase_from_models
from dentpipe.lifecycle.metrics import get_main_value
from dentpipe.lifecycle.splits import Split, load_patients, select_held_out_scans
from dentpipe.lifecycle.train import CHANGED_REASON, UNREAD_REASON, _TrainingRun, train_model
from dentpipe.lifecycle.training_plan import TrainingRequest
from dentpipe.pipeline.plan import QUALITY_STEP, get_step_results
from dentpipe.pipeline.reviews import submit_review
from dentpipe.pipeline.status import get_scan_status
from dentpipe.registry.registry import Registry
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import list_entries, remove_directory
from dentpipe.storage.reviews import Verdict
from dentpipe.storage.scans import list_all_scans, remove_labels
from dentpipe.tasks.base import StepInputs
from dentpipe.tasks.caries import trainer as caries_trainer
from dentpipe.tasks.caries.trainer import CariesTrainer
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.tasks.xray_teeth.trainer import XrayTeethTrainer
from dentpipe.training import loop
from dentpipe.training.sample_cache import CacheWindow

CARIES_REQUEST = TrainingRequest(model="caries", steps=3)
TEETH = "xray-teeth"


def run_training(home, request, log=lambda _: None):
    return train_model(home, request, {}, log)


@pytest.fixture
def checkpoint_every_step(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(budget, "REPORT_INTERVAL_SECONDS", 0)


def interrupt_at_step_2(progress):
    if "step 2 " in progress:
        raise KeyboardInterrupt


def test_resumed_training_reproduces_the_weights(home, checkpoint_every_step):
    with pytest.raises(KeyboardInterrupt):
        run_training(home, CARIES_REQUEST, interrupt_at_step_2)
    messages = []
    resumed = run_training(home, CARIES_REQUEST, messages.append)
    assert resumed["resumed"] and not any("step 1 " in line for line in messages)
    curve = Registry(home).client.get_metric_history(resumed["mlflow_run"], "loss/network")
    assert sorted(point.step for point in curve) == [1, 2, 3]
    assert list_entries(home.training_directory) == []
    uninterrupted = run_training(home, CARIES_REQUEST)
    assert not uninterrupted["resumed"]
    assert (uninterrupted["weights"], uninterrupted["version"]) == (resumed["weights"], 3)


def test_cohort_larger_than_the_cache_is_streamed_and_resumes_identically(
    home, checkpoint_every_step, monkeypatch
):
    monkeypatch.setattr(CariesTrainer, "CACHE_WINDOW", CacheWindow(initial_size=1, max_size=2))
    events, example = [], CariesTrainer.build_example
    monkeypatch.setattr(CariesTrainer, "build_example", lambda *args: events.append("read") or example(*args))
    uninterrupted = run_training(home, CARIES_REQUEST, lambda _: events.append("step"))
    assert events == ["read", "step"] * 3 + ["read"]  # The last is the validation scan.
    assert uninterrupted["left_out"] == {UNREAD_REASON: 2}
    with pytest.raises(KeyboardInterrupt):
        run_training(home, CARIES_REQUEST, interrupt_at_step_2)
    resumed = run_training(home, CARIES_REQUEST)
    assert resumed["resumed"] and all(resumed[key] == uninterrupted[key] for key in ("weights", "left_out"))


def test_scan_is_excluded_if_its_labels_change_before_it_is_read(home, checkpoint_every_step, monkeypatch):
    def remove_train_labels(_):
        for scan in list_all_scans(home):
            if scan.record.split == "train":
                remove_labels(home, scan.record.patient, scan.record.content_hash)

    monkeypatch.setattr(CariesTrainer, "CACHE_WINDOW", CacheWindow(initial_size=1, max_size=3))
    assert run_training(home, CARIES_REQUEST, remove_train_labels)["left_out"] == {
        CHANGED_REASON: 2,
        UNREAD_REASON: 2,
    }


def test_cross_validation_scores_each_patient_once_and_registers_one_version(home, monkeypatch):
    scored, values = [], _TrainingRun._score_samples

    def record_patients(training, model, samples):
        scored.append([sample.patient for sample in samples if sample.patient.split == Split.TRAIN])
        return values(training, model, samples)

    monkeypatch.setattr(_TrainingRun, "_score_samples", record_patients)
    report = run_training(home, replace(CARIES_REQUEST, steps=1, cross_validate=True))
    cross_validation = report["cross_validation"]
    assert [len(fold) for fold in scored if fold] == [1] * 5
    assert len({patient for fold in scored for patient in fold}) == 5
    assert (cross_validation["patients"], len(cross_validation["folds"]), report["version"]) == (5, 5, 3)
    assert cross_validation["mean"] == pytest.approx(np.mean(cross_validation["folds"]))


def test_upstream_rejection_scores_zero_for_teeth_and_is_skipped_for_caries(home):
    (sample,), champions = (
        LabelledDataset.load(home, TEETH, []).select_splits(Split.VALIDATION),
        read_champions(home),
    )
    get_step_results(sample.scan, champions)[TEETH_STEP].write_rejection(UnusableScanError("No.", ""))
    assert get_main_value(TEETH, "dice", get_step_results(sample.scan.reload_entries(), champions)) == 0
    assert run_training(home, replace(CARIES_REQUEST, steps=1))["validation"] is None


def test_training_hashes_include_the_parent_and_exclude_test_patients(home):
    report = run_training(home, TrainingRequest(model=TEETH, steps=1))
    hashes = set(Registry(home).get_version(TEETH, report["version"]).read_training_hashes(home))
    inherited = set(read_champions(home)[TEETH].read_training_hashes(home))
    dataset = LabelledDataset.load(home, TEETH, [])
    assert hashes == inherited | {
        sample.id for sample in dataset.select_splits(Split.TRAIN, Split.VALIDATION)
    }
    assert report["validation"]["after"] > 0.5


def test_accepted_prediction_is_used_for_training_but_not_for_scoring(home):
    champions = read_champions(home)
    for scan in list_all_scans(home):
        status = get_scan_status(scan, champions)
        submit_review(status, Verdict.ACCEPTED, result_key=status.results[QUALITY_STEP].key)
    assert not any(sample.is_from_review for sample in LabelledDataset.load(home, "caries", []).samples)
    for scan in list_all_scans(home):
        remove_labels(home, scan.record.patient, scan.record.content_hash)
    dataset = LabelledDataset.load(home, "caries", [])
    assert dataset.count_patients() == {"train": 5, "validation": 0, "test": 0}
    assert all(
        sample.is_from_review and sample.load_labels().caries is not None for sample in dataset.samples
    )
    assert select_held_out_scans(load_patients(home, []), "caries", [], set()) == []


def test_boxes_get_pseudo_masks_and_mirrored_xray_is_flipped(home):
    trainer = XrayTeethTrainer(read_champions(home)[TEETH].get_directory(home), True, home.training_directory)
    sample = LabelledDataset.load(home, TEETH, []).used[0]
    labels, scan = sample.load_labels(), sample.scan.load()
    from_mask = trainer.build_example(StepInputs(scan), labels)
    width = scan.pixels.shape[1]
    boxes = {fdi: (width - x1, y0, width - x0, y1) for fdi, (x0, y0, x1, y1) in labels.boxes.items()}
    mirrored = replace(scan, pixels=scan.pixels[:, ::-1], mirrored=True)
    from_boxes = trainer.build_example(StepInputs(mirrored), Labels(boxes=boxes))
    assert from_boxes.numbers == [fdi for fdi in from_mask.numbers if fdi]
    positions = [
        case.boxes[: len(from_boxes.numbers)] / case.image.shape[2] for case in (from_boxes, from_mask)
    ]
    assert np.abs(positions[0] - positions[1]).mean() < 0.01


def test_forget_deletes_examples_and_checkpoints_and_lists_the_versions(home, cli, checkpoint_every_step):
    report = run_training(home, replace(CARIES_REQUEST, steps=1))
    with pytest.raises(KeyboardInterrupt):
        run_training(home, CARIES_REQUEST, interrupt_at_step_2)
    (sample,) = LabelledDataset.load(home, "caries", []).select_splits(Split.VALIDATION)
    image_pattern = f"mlflow/**/examples/{sample.id}/*.png"
    assert len(list(home.root.glob(image_pattern))) == 2 and list_entries(home.training_directory)

    patient = sample.scan.record.patient
    assert cli("forget", patient, "--json").json["trained_on_them"] == [{"name": "caries", "version": 3}]
    assert list(home.root.glob(image_pattern)) == list_entries(home.training_directory) == []
    files = [
        path
        for path in home.root.rglob("*")
        if path.is_file() and not path.is_relative_to(home.vault_directory)
    ]
    assert [path for path in files if patient.encode() in path.read_bytes()] == []
    assert LabelledDataset.load(home, "caries", []).count_patients() == report["patients"] | {"validation": 0}


def test_training_stops_when_one_of_its_patients_is_erased(home, checkpoint_every_step):
    sample = LabelledDataset.load(home, "caries", []).used[0]
    with pytest.raises(DentpipeError, match="was erased"):
        run_training(
            home, CARIES_REQUEST, lambda _: erase_from_models(home, sample.scan.record.patient, [sample.id])
        )
    assert list_entries(home.training_directory) == []


def find_weight_files(home):
    return {*home.root.rglob("*.safetensors"), *home.root.rglob("*.pt")}


@pytest.mark.parametrize(
    ("owner", "attribute"),
    [
        (caries_trainer, "calibrate_model"),
        (_TrainingRun, "_validate_model"),
        (_TrainingRun, "_register_model"),
    ],
)
def test_erasure_after_the_last_step_leaves_no_weights(home, monkeypatch, owner, attribute):
    scan, original = (
        LabelledDataset.load(home, "caries", []).select_splits(Split.TRAIN)[0].scan,
        getattr(owner, attribute),
    )

    def erase_then_call(*args):
        erase_from_models(home, scan.record.patient, [scan.record.content_hash])
        remove_directory(scan.directory.parent)
        return original(*args)

    before = find_weight_files(home)
    monkeypatch.setattr(owner, attribute, erase_then_call)
    with pytest.raises(DentpipeError, match="was erased"):
        run_training(home, replace(CARIES_REQUEST, steps=1))
    assert find_weight_files(home) == before and list_entries(home.training_directory) == []


def test_erasure_deletes_the_weights_of_a_run_interrupted_in_validation(home, monkeypatch):
    scan, before = LabelledDataset.load(home, "caries", []).used[0].scan, find_weight_files(home)
    monkeypatch.setattr(_TrainingRun, "_validate_model", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        run_training(home, replace(CARIES_REQUEST, steps=1))
    assert find_weight_files(home) > before
    erase_from_models(home, scan.record.patient, [scan.record.content_hash])
    assert find_weight_files(home) == before


def test_invalid_training_options_fail_with_the_cause(home, cli):
    for arguments, code, message in [
        (["--from", 2], 1, "no weights to fine-tune"),
        (["--from", 9], 1, "no version 9"),
        (["--scratch", "--imagenet", home.root / "dentpipe.json"], 1, "not the model.safetensors"),
        (["--scratch", "--from", 1], 2, "not both"),
        (["--minutes", "nan"], 2, "above 0"),
    ]:
        result = cli("train", "caries", *arguments)
        assert (result.code, message in result.err) == (code, True), result.err
