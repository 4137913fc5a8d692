import pytest

from dentpipe.errors import UnusableScanError
from dentpipe.lifecycle.metrics import get_main_value
from dentpipe.pipeline.plan import get_step_results
from dentpipe.storage.champions import ModelVersion
from dentpipe.storage.scans import ScanRecord, StoredScan
from dentpipe.tasks.registry import get_task, get_tasks

MODELS = {name: ModelVersion(name=name, version=1, weights_hash=name) for name in get_tasks()}


@pytest.mark.parametrize(
    ("model", "rejecting_step", "expected"),
    [
        ("cbct-teeth", "panoramas", 0),
        ("cbct-teeth", "tooth_predictions", 0),
        ("caries", "caries_masks", 0),
        ("caries", "tooth_predictions", None),
    ],
)
def test_rejection_scores_zero_unless_it_is_upstream(tmp_path, model, rejecting_step, expected):
    fields = dict.fromkeys(("content_hash", "patient", "cohort", "site", "format"), "x")
    scan = StoredScan(str(tmp_path), ScanRecord(**fields, modality=get_task(model).modality, shape=[]))
    get_step_results(scan, MODELS)[rejecting_step].write_rejection(UnusableScanError("Unsupported.", ""))
    assert get_main_value(model, "dice", get_step_results(scan.reload_entries(), MODELS)) == expected
