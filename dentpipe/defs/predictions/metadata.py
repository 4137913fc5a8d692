"""The previews and tables on a patient's materializations."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from dentpipe.defs.metadata import SHORT_HASH_LENGTH, build_table, format_cell
from dentpipe.pipeline.plan import QUALITY_STEP, StepNode
from dentpipe.pipeline.status import ScanStatus
from dentpipe.storage.champions import ModelSet
from dentpipe.storage.scans import StoredScan
from dentpipe.urls import get_model_url, get_patient_url

_SCAN_COLUMNS = ("cohort", "site", "kind", "format", "scanner", "month", "shape", "spacing")


def describe_scans(statuses: Sequence[ScanStatus]) -> dict[str, Any]:
    """There is no preview, because an uncropped scan can show a face or a name."""
    records = [(_get_scan_column(status.scan), status.scan.record.to_dict()) for status in statuses]
    rows = [scan | {name: record[name] for name in _SCAN_COLUMNS} for scan, record in records]
    return {"scans": len(rows), "details": build_table(rows)} | _build_dashboard_link(statuses)


def describe_labels(statuses: Sequence[ScanStatus]) -> dict[str, Any]:
    scans = [status.scan for status in statuses]
    rows = [_get_scan_column(scan) | scan.label_record.to_dict() for scan in scans if scan.label_record]
    return {"scans": len(rows)} | ({"labels": build_table(rows)} if rows else {})


def describe_step(node: StepNode, statuses: Sequence[ScanStatus], models: ModelSet) -> dict[str, Any]:
    results = [result for status in statuses if (result := status.results.get(node.name)) and result.is_done]
    summaries = [(_get_scan_column(result.scan), result.read_summary()) for result in results]
    previews = [_encode_preview(result.get_path(name)) for result in results for name in node.previews]
    table_name = node.table.name if node.table else ""
    rows = [scan | row for scan, summary in summaries for row in summary.get(table_name, [])]
    if node.name == QUALITY_STEP:
        rows = [scan | summary["measures"] for scan, summary in summaries]
    notes = [scan | {"note": note} for scan, summary in summaries for note in summary.get("notes", [])]
    rejections = [
        _get_scan_column(status.scan) | {"reason": rejection.reason, "remedy": rejection.remediation}
        for status in statuses
        if (rejection := status.read_rejection())
    ]
    versions = {name: models[name].version for result in results for name in result.weights_hashes}
    model_urls = {f"{name} in MLflow": get_model_url(name, version) for name, version in versions.items()}
    metadata = {
        "picture": dg.MetadataValue.md("\n\n".join(previews)) if previews else None,
        "scans": len(results),
        "quarantined": build_table(rejections) if rejections else None,
        **({table_name: len(rows)} if results and node.tasks and node.table else {}),
        "details": build_table(rows) if rows else None,
        "notes": build_table(notes) if notes else None,
        "models": format_cell([f"{name} version {version}" for name, version in versions.items()]) or None,
        **{title: dg.MetadataValue.url(url) for title, url in model_urls.items()},
        **_build_dashboard_link(statuses),
        "seconds": round(float(sum(summary["seconds"] for _, summary in summaries)), 2),
    }
    return {name: value for name, value in metadata.items() if value is not None}


def _build_dashboard_link(statuses: Sequence[ScanStatus]) -> dict[str, Any]:
    urls = [get_patient_url(status.scan.record.patient) for status in statuses]
    return {"dashboard": dg.MetadataValue.url(urls[0])} if urls else {}


def _get_scan_column(scan: StoredScan) -> dict[str, Any]:
    return {"scan": scan.record.content_hash[:SHORT_HASH_LENGTH]}


def _encode_preview(path: Path) -> str:
    """Return the PNG at `path` as a JPEG in Markdown, to limit the size of Dagster's event log."""
    import imagecodecs

    jpeg = imagecodecs.jpeg8_encode(imagecodecs.png_decode(path.read_bytes()), level=70)
    return f"![{path.stem}](data:image/jpeg;base64,{base64.b64encode(jpeg).decode()})"
