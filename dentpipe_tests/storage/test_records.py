import json

import pytest

from dentpipe.errors import DentpipeError
from dentpipe.storage.checkpoints import TrainingProgress
from dentpipe.storage.quarantine import QuarantineRecord
from dentpipe.storage.reviews import Review
from dentpipe.storage.scans import LabelRecord, ScanRecord

FORMAT_1_FILES = {
    ScanRecord: """{"content_hash": "h", "patient": "p", "cohort": "c", "site": "s", "kind": "xray",
        "format": "png", "shape": [2, 3], "spacing": null, "scanner": null, "month": "2024-01", "split": null,
        "orientation_stated": true, "arrived_at": "t1", "delivered_at": "t0"}""",
    QuarantineRecord: """{"id": "i", "cohort": "caf\\udce9", "site": "s", "reason": "a", "remedy": "b",
        "patient": null, "subject": "scan", "step": "intake", "at": "t"}""",
    Review: """{"verdict": "corrected", "note": "", "reviewer": "Ada", "at": "t", "result_key": "k",
        "weights": {"caries": "w"}, "seen": ["blur"], "corrections": [{"at": [1.5, 2.0], "fdi": 11}],
        "label_digest": null, "label_kinds": null}""",
    TrainingProgress: """{"run": "r", "scans": ["h"], "seconds": 1.5, "skipped": 2,
        "reached": {"h": null}}""",
}


@pytest.mark.parametrize("record_class", FORMAT_1_FILES)
def test_format_1_record_round_trips_with_its_keys(record_class, tmp_path):
    (tmp_path / "old.json").write_text(FORMAT_1_FILES[record_class])
    record_class.read(tmp_path / "old.json").write(tmp_path / "new.json")
    assert json.loads((tmp_path / "new.json").read_text()) == json.loads(FORMAT_1_FILES[record_class])


def test_newer_schema_version_raises():
    with pytest.raises(DentpipeError, match="LabelRecord has schema_version=2"):
        LabelRecord.from_stored({"digest": "d", "kinds": [], "schema_version": 2})
