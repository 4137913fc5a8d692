import pytest

from dentpipe.errors import DentpipeError
from dentpipe.pipeline.reviews import get_label_map, submit_review
from dentpipe.pipeline.status import load_store_status
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.home import Home
from dentpipe.storage.reviews import Verdict
from dentpipe.storage.scans import ScanRecord, put_record
from dentpipe.tasks.registry import get_tasks

MODELS = {name: ModelVersion(name=name, version=1, weights_hash=name) for name in get_tasks()}


def submit_correction(root, modality, numbers):
    """Store a scan with tooth 45, submit `numbers`, and return the resulting label map."""
    home, fields = (
        Home.open(root),
        dict.fromkeys(("content_hash", "patient", "cohort", "site", "format"), "x"),
    )
    put_record(home, ScanRecord(**fields, modality=modality, shape=[]))
    for result in load_store_status(home, MODELS).scans[0].results.values():
        with result.open_writer() as (_, summary):
            summary |= {"teeth": [{"label": 45, "fdi": 45, "box": [0, 0, 9, 9]}], "findings": []}
    (status,) = load_store_status(home, MODELS).scans
    submit_review(status, Verdict.CORRECTED, result_key=status.results["quality"].key, numbers=numbers)
    return get_label_map(load_store_status(home, MODELS).scans[0])


def test_xray_tooth_can_get_a_primary_number(tmp_path):
    assert submit_correction(tmp_path, "xray", {45: 85}) == {45: 85}


@pytest.mark.parametrize(
    ("modality", "numbers", "message"),
    [
        ("cbct", {45: 85}, "85 is not a valid FDI number"),
        ("xray", {45: 86}, "86 is not a valid FDI number"),
        ("xray", {44: 43}, "no tooth with the label 44"),
    ],
)
def test_invalid_correction_raises(tmp_path, modality, numbers, message):
    with pytest.raises(DentpipeError, match=message):
        submit_correction(tmp_path, modality, numbers)
