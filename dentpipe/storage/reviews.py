"""A reviewer's verdict on a scan's results.

An accepted result is copied as a training label. It is stored apart from the ground truth, so that scores
and the gate never compare a model with its own output.
"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from dentpipe.quality.corrections import Correction
from dentpipe.storage.files import create_atomic_file, get_timestamp
from dentpipe.storage.records import Record
from dentpipe.storage.scans import REVIEW_FILENAME, LabelRecord, StoredScan

if TYPE_CHECKING:
    from dentpipe.imaging.labels import Labels


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    CORRECTED = "corrected"
    """Tooth numbers were corrected, with no verdict on the rest."""


class Review(Record):
    verdict: Verdict
    note: str
    reviewer: str
    created_at: Annotated[str, Field(alias="at")] = Field(default_factory=get_timestamp)
    result_key: str
    """The key of the `quality` result that was reviewed."""
    weights_hashes: Annotated[dict[str, str], Field(alias="weights")]
    reviewed_findings: Annotated[list[str], Field(alias="seen")]
    """The signatures of the findings that the reviewer was shown."""
    corrections: list[Correction]
    label_digest: str | None = None
    label_kinds: list[str] | None = None


def read_review(scan: StoredScan) -> Review | None:
    return Review.read(scan.directory / REVIEW_FILENAME) if scan.has_review else None


def read_accepted_record(scan: StoredScan) -> LabelRecord | None:
    if (review := read_review(scan)) and review.label_digest:
        return LabelRecord(digest=review.label_digest, kinds=review.label_kinds or [])
    return None


def load_accepted_labels(scan: StoredScan) -> Labels | None:
    """Return the accepted result with its corrections. For training only."""
    from dentpipe.imaging.labels import Labels

    record = read_accepted_record(scan)
    return Labels.load(scan.directory / f"accepted-{record.digest}.npz") if record else None


def write_review(scan: StoredScan, review: Review, labels: Labels | None) -> None:
    """Replace the scan's review and its accepted `labels`."""
    if labels:
        digest = labels.compute_digest()
        review = review.model_copy(update={"label_digest": digest, "label_kinds": labels.kinds})
        with create_atomic_file(scan.directory / f"accepted-{digest}.npz") as temp_path:
            labels.save(temp_path)
    review.write(scan.directory / REVIEW_FILENAME)
    _remove_accepted_labels(scan, keep_digest=review.label_digest)


def remove_review(scan: StoredScan) -> None:
    (scan.directory / REVIEW_FILENAME).unlink(missing_ok=True)
    _remove_accepted_labels(scan)


def _remove_accepted_labels(scan: StoredScan, keep_digest: str | None = None) -> None:
    for path in scan.directory.glob("accepted-*.npz"):
        if path.stem != f"accepted-{keep_digest}":
            path.unlink(missing_ok=True)
