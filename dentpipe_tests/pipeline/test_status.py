import json
from copy import replace

import numpy as np
import pytest

from dentpipe.errors import ErrorCode, UnusableScanError
from dentpipe.imaging.labels import Labels
from dentpipe.pipeline.plan import get_step_graph, include_upstream
from dentpipe.pipeline.status import MAX_ATTEMPTS, ScanState, load_store_status
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.home import Home
from dentpipe.storage.scans import ScanRecord, put_labels, put_record
from dentpipe.tasks import registry
from dentpipe.tasks.spec import LabelKind, Modality

BUILT_IN = dict(registry.get_tasks())
MODELS = {name: ModelVersion(name=name, version=1, weights_hash=f"{name} 1") for name in BUILT_IN}


def with_version(name, version=2, models=MODELS):
    return models | {name: ModelVersion(name=name, version=version, weights_hash=f"{name} {version}")}


def add_scan(home, name, modality=Modality.XRAY):
    record = ScanRecord(
        content_hash=name, patient=name, cohort="c", site="s", modality=modality, format="png", shape=[]
    )
    put_record(home, record)
    return record


def write_empty_results(home, models=MODELS):
    for status in load_store_status(home, models).scans:
        for result in status.results.values():
            with result.open_writer():
                pass


def get_missing_steps(home, models=MODELS):
    return {
        (status.scan.record.patient, step)
        for status in load_store_status(home, models).scans
        for step, result in status.results.items()
        if result.is_missing
    }


def list_pending(home, models=MODELS):
    return load_store_status(home, models).list_pending_patients()


def get_first_status(home, models=MODELS):
    return load_store_status(home, models).scans[0]


@pytest.fixture
def home(tmp_path):
    """A home with a labelled CBCT scan and a labelled X-ray, both done."""
    home = Home.open(tmp_path)
    add_scan(home, "cbct", Modality.CBCT)
    put_labels(home, "cbct", "cbct", Labels(points={11: (0, 0, 0)}))
    add_scan(home, "xray")
    put_labels(home, "xray", "xray", Labels(caries=np.ones((2, 2), bool)))
    write_empty_results(home)
    assert list_pending(home) == []
    return home


@pytest.fixture
def sibling_models(home, monkeypatch):
    """Register a task that reads `xray-teeth` and not `caries`, and return the champions with its own."""
    steps = (replace(BUILT_IN["caries"].output_step, name="sibling_masks"),)
    label_kinds = (LabelKind("sibling", "dice"),)
    task = replace(BUILT_IN["caries"], name="sibling", steps=steps, label_kinds=label_kinds, check=None)
    monkeypatch.setitem(registry.get_tasks(), "sibling", task)
    return with_version("sibling", 1)


def test_cache_keys_equal_those_of_format_1(home):
    scan_statuses = load_store_status(home, MODELS).scans
    assert [[result.name for result in status.results.values()] for status in scan_statuses] == [
        [
            "panoramas-5df08b0784abcb24",
            "tooth_predictions-41da1ee8258b2571",
            "quality-26d65cfc91a6704d",
            "scores-7a76284ebaec0612",
        ],
        [
            "tooth_predictions-a197d1241282dd37",
            "caries_masks-1ae814a47616ed5d",
            "quality-60f96d7568573191",
            "scores-df978ac7104f868f",
        ],
    ]


@pytest.mark.parametrize(
    ("model", "patient", "steps"),
    [
        ("caries", "xray", ["caries_masks"]),
        ("xray-teeth", "xray", ["tooth_predictions", "caries_masks"]),
        ("cbct-teeth", "cbct", ["panoramas", "tooth_predictions"]),
    ],
)
def test_promotion_invalidates_only_downstream_steps_and_rollback_none(home, model, patient, steps):
    expected = {(patient, step) for step in [*steps, "quality", "scores"]}
    assert get_missing_steps(home, with_version(model)) == expected
    write_empty_results(home, with_version(model))
    assert get_missing_steps(home) == set()


def test_new_task_invalidates_no_other_step(home, sibling_models):
    assert list_pending(home) == ["xray"]  # Even before a sync has fetched its champion.
    assert get_missing_steps(home, sibling_models) == {("xray", "sibling_masks")}


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ("sibling", {"sibling_masks"}),
        ("caries", {"caries_masks", "quality", "scores"}),
        ("xray-teeth", {"tooth_predictions", "caries_masks", "sibling_masks", "quality", "scores"}),
    ],
)
def test_cache_keys_follow_the_graph_not_the_task_order(home, sibling_models, model, steps):
    write_empty_results(home, sibling_models)
    assert get_missing_steps(home, with_version(model, models=sibling_models)) == {
        ("xray", step) for step in steps
    }


def test_rejection_keeps_the_results_of_independent_tasks(home, sibling_models):
    results = load_store_status(home, sibling_models).scans[1].results
    results["sibling_masks"].write_rejection(UnusableScanError("Unsupported.", ""))
    status = load_store_status(home, sibling_models).scans[1]
    assert status.state == ScanState.QUARANTINED
    assert all(status.results[step].is_done for step in ("caries_masks", "quality", "scores"))


def test_code_version_invalidates_its_step_and_downstream_steps(home, monkeypatch):
    panoramas_step, teeth_step = BUILT_IN["cbct-teeth"].steps
    task = replace(BUILT_IN["cbct-teeth"], steps=(replace(panoramas_step, version="next"), teeth_step))
    monkeypatch.setitem(registry.get_tasks(), task.name, task)
    assert get_missing_steps(home) == {
        ("cbct", step) for step in ("panoramas", "tooth_predictions", "quality", "scores")
    }


def test_label_change_invalidates_only_scores(home):
    put_labels(home, "xray", "xray", Labels(caries=np.eye(2, dtype=bool)))
    assert get_missing_steps(home) == {("xray", "scores")}


def test_step_graph_merges_steps_that_modalities_share():
    teeth = get_step_graph()["tooth_predictions"]
    assert (teeth.upstream, teeth.tasks) == (("panoramas",), ("cbct-teeth", "xray-teeth"))
    assert include_upstream(["scores", "labels"]) == [
        "panoramas",
        "tooth_predictions",
        "caries_masks",
        "scores",
    ]


def test_pending_order_is_new_then_stale_then_retries(home):
    add_scan(home, "failing")
    load_store_status(home, MODELS).scans[1].write_attempts(1, "RuntimeError")
    add_scan(home, "new")
    assert list_pending(home, with_version("cbct-teeth")) == ["new", "cbct", "failing"]


@pytest.mark.parametrize("error", ["RuntimeError", None])
def test_retries_stop_at_max_attempts_until_a_model_changes(home, error):
    add_scan(home, "bad")
    for attempt_count in range(1, MAX_ATTEMPTS + 1):
        assert list_pending(home) == ["bad"]
        get_first_status(home).write_attempts(attempt_count, error)
    assert list_pending(home) == []
    assert load_store_status(home, MODELS).get_patients(ScanState.FAILED) == {"bad"}
    assert "bad" in list_pending(home, with_version("caries"))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (None, True),
        ("The process ended before the scan was done. It may have run out of memory.", True),
        ("MemoryError: ", False),
    ],
)
def test_version_1_attempts_get_an_error_code_from_their_message(home, error, expected):
    add_scan(home, "bad")
    status = get_first_status(home)
    stored_attempts = {"missing": status.attempts.missing, "count": 1, "error": error}
    (status.scan.directory / "attempts.json").write_text(json.dumps(stored_attempts))
    assert get_first_status(home).was_interrupted == expected


@pytest.mark.parametrize(
    ("code", "expected"), [(ErrorCode.PROCESS_KILLED, True), (ErrorCode.STEP_FAILED, False)]
)
def test_interruption_is_detected_by_error_code_not_message(home, code, expected):
    add_scan(home, "bad")
    get_first_status(home).write_attempts(1, "Any text.", code)
    assert get_first_status(home).was_interrupted == expected


def test_run_killed_after_its_last_result_is_repeated(home):
    add_scan(home, "almost")
    get_first_status(home).write_attempts(1)
    write_empty_results(home)
    assert list_pending(home) == ["almost"]


def test_rejected_scan_is_quarantined_until_its_orientation_is_explicit(home):
    record = add_scan(home, "askew", Modality.CBCT)
    get_first_status(home).results["panoramas"].write_rejection(UnusableScanError("Inverted.", "Set it."))
    (rejection,) = load_store_status(home, MODELS).quarantine
    assert (rejection.id, rejection.step, rejection.reason) == ("askew", "panoramas", "Inverted.")
    assert list_pending(home) == []
    put_record(home, replace(record, has_explicit_orientation=True))
    assert (list_pending(home), load_store_status(home, MODELS).quarantine) == (["askew"], [])
