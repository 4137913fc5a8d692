"""Findings, reviews and drift, as sources of the dbt project."""

from collections.abc import Iterator

from dentpipe.pipeline.plan import QUALITY_STEP
from dentpipe.pipeline.quality import parse_findings
from dentpipe.pipeline.status import StoreStatus
from dentpipe.quality.drift import compute_drift
from dentpipe.storage.evaluations import Row
from dentpipe.storage.home import Home
from dentpipe.storage.reviews import Verdict, read_review
from dentpipe.storage.settings import read_settings
from dentpipe.tasks.registry import get_rules
from dentpipe.warehouse.batches import BatchMember, DriftBatch, form_batches, read_reference_resets


def get_quality_inputs(home: Home, store: StoreStatus) -> list[object]:
    """Return the state, other than results, that `build_quality_tables` depends on."""
    review_times = [review.created_at for status in store.scans if (review := read_review(status.scan))]
    return [review_times, read_reference_resets(home), read_settings(home).notes]


def build_quality_tables(home: Home, store: StoreStatus) -> dict[str, list[Row]]:
    settings, rules = read_settings(home), get_rules()
    batch_members, quality_rows, review_rows = [], {}, []
    for status in store.scans:
        scan_hash, review = status.scan.record.content_hash, read_review(status.scan)
        result = status.results.get(QUALITY_STEP)
        is_current = bool(review and result and review.result_key == result.key)
        if review:
            fields = {"scan": scan_hash, "current": is_current, "corrections": len(review.corrections)}
            review_rows.append(review.to_dict() | fields)
        if result and result.is_done:
            summary, signatures = result.read_summary(), review.reviewed_findings if review else []
            findings = [
                vars(finding) | {"check": rules[finding.rule], "reviewed": finding.signature in signatures}
                for finding in parse_findings(summary, settings)
            ]
            quality_rows[scan_hash] = summary | {"findings": findings}
            is_rejected = bool(is_current and review and review.verdict == Verdict.REJECTED)
            has_passed = not is_rejected and all(row["reviewed"] or not row["failed"] for row in findings)
            batch_members.append(BatchMember(status.scan.record, summary["measures"], has_passed))
    batches = form_batches(batch_members, read_reference_resets(home))
    for batch in batches:
        for member in batch.members:
            quality_rows[member.record.content_hash]["batch"] = batch.id
    drift_rows = [row for batch in batches for row in _iter_drift_rows(batch)]
    return {"quality": list(quality_rows.values()), "reviews": review_rows, "drift": drift_rows}


def _iter_drift_rows(batch: DriftBatch) -> Iterator[Row]:
    if reference := batch.reference:
        role = "reference" if reference is batch else "compared"
    else:
        role = "earlier" if batch.is_complete else "collecting"
    fields = batch.source._asdict() | {
        "batch": batch.id,
        "reference": reference and reference.id,
        "role": role,
        "began": batch.start,
        "scans": len(batch.members),
    }
    for shift in compute_drift(batch.sample, reference.sample if reference else {}):
        yield fields | vars(shift)
