"""A patient's page. It reads the store rather than the marts, so a review is visible immediately."""

import base64
from typing import Any

from dentpipe.dashboard.marts import NotFoundError, Row
from dentpipe.dashboard.viewer import open_cbct_viewer, render_xray
from dentpipe.pipeline.outputs import load_output
from dentpipe.pipeline.plan import QUALITY_STEP, SCORES_STEP
from dentpipe.pipeline.quality import parse_findings
from dentpipe.pipeline.reviews import get_label_map
from dentpipe.pipeline.status import ScanStatus, get_scan_status
from dentpipe.quality.assessment import LOW_CONFIDENCE
from dentpipe.quality.corrections import find_corrected_tooth, relabel_summary
from dentpipe.quality.findings import QualityCheck
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import list_entries
from dentpipe.storage.home import Home
from dentpipe.storage.reviews import read_review
from dentpipe.storage.scans import list_patient_scans
from dentpipe.storage.settings import read_settings
from dentpipe.tasks.registry import get_rules, list_tasks
from dentpipe.tasks.spec import Modality, TaskSpec
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.teeth.fdi import ALL_NUMBERS, PERMANENT_ARCH, PERMANENT_NUMBERS, PRIMARY_ARCH, Jaw

TOOTH_ROWS: dict[str, tuple[int | None, ...]] = {
    "Upper": PERMANENT_ARCH[Jaw.UPPER],
    "Upper, primary": PRIMARY_ARCH[Jaw.UPPER],
    "Lower, primary": PRIMARY_ARCH[Jaw.LOWER],
    "Lower": PERMANENT_ARCH[Jaw.LOWER],
    "Without a number": (None,),
}
GRID_COLUMNS = {fdi: i + 9 - len(row) // 2 for row in TOOTH_ROWS.values() for i, fdi in enumerate(row)}
"""Each tooth's column in a CSS grid of 16, with every row centered."""


def find_scan(home: Home, patient: str, scan_id: str | None) -> tuple[ScanStatus, list[ScanStatus]]:
    """Return the status of the scan `scan_id`, by default the first, and those of all the patient's scans."""
    champions = read_champions(home)
    scans = list_patient_scans(home, patient) if patient in list_entries(home.patients_directory) else []
    statuses = [get_scan_status(scan, champions) for scan in sorted(scans, key=lambda s: s.record.modality)]
    for status in statuses:
        if scan_id in (None, status.scan.record.content_hash):
            return status, statuses
    raise NotFoundError("Unknown patient or scan. `dentpipe lookup ID` gives a patient's pseudonym.")


def build_context(home: Home, patient: str, scan_id: str | None) -> dict[str, Any]:
    status, statuses = find_scan(home, patient, scan_id)
    record, review, quality = status.scan.record, read_review(status.scan), status.results.get(QUALITY_STEP)
    context: dict[str, Any] = {"status": status, "record": record, "statuses": statuses, "review": review}
    summaries = {step: result.read_summary() for step, result in status.results.items() if result.is_done}
    if not (quality and summaries.keys() >= {QUALITY_STEP, TEETH_STEP}):
        return context
    model_teeth, champions = summaries[TEETH_STEP]["teeth"], read_champions(home)
    edited_teeth = relabel_summary(summaries[TEETH_STEP], get_label_map(status))["teeth"]
    teeth = [
        tooth | {"predicted": raw_tooth} for raw_tooth, tooth in zip(model_teeth, edited_teeth, strict=True)
    ]
    teeth.sort(key=lambda tooth: (GRID_COLUMNS[tooth["fdi"]], tooth["label"]))
    findings = parse_findings(summaries[QUALITY_STEP], read_settings(home))
    tasks = [task for task in list_tasks(record.modality) if task.output_step.name in summaries]
    other_tasks = [task for task in tasks if task.output_step.name != TEETH_STEP]
    scores = {
        (s["model"], s["metric"], s["fdi"]): s for s in summaries.get(SCORES_STEP, {}).get("scores", [])
    }
    corrections = review.corrections if review else []
    context |= {
        "result_key": quality.key,
        "checks": {check: [f for f in findings if get_rules()[f.rule] == check] for check in QualityCheck},
        "flagged_numbers": [fdi for finding in findings if finding.failed for fdi in finding.teeth],
        "teeth": teeth,
        "tooth_rows": {title: [t for t in teeth if t["fdi"] in row] for title, row in TOOTH_ROWS.items()},
        "grid_columns": GRID_COLUMNS,
        "numbers": ALL_NUMBERS if record.modality == Modality.XRAY else PERMANENT_NUMBERS,
        "low_confidence": LOW_CONFIDENCE,
        "unmatched_corrections": [fix for fix in corrections if not find_corrected_tooth(model_teeth, fix)],
        "notes": dict.fromkeys(note for summary in summaries.values() for note in summary.get("notes", [])),
        "scores": [
            (f"{task.name}: {metric.title}", score["value"])
            for task in tasks
            for metric in task.metrics
            if (score := scores.get((task.name, metric.name, None)))
        ],
        "models": [champions[task.name] for task in tasks],
    }
    overlay_tasks = [task for task in other_tasks if task.export and record.modality == Modality.XRAY]
    if viewer := open_cbct_viewer(status):
        context |= {"viewer": viewer, "images": viewer.panorama_images}
    elif teeth:
        masks = {task.name: load_output(status.results[task.output_step.name]).mask for task in overlay_tasks}
        context["images"] = [render_xray(status, masks)]
    return context | {"sections": [_build_section(status, t, t not in overlay_tasks) for t in other_tasks]}


def _build_section(status: ScanStatus, task: TaskSpec, include_previews: bool) -> Row:
    """Return the rows of the task's table, and its previews as base64 PNG."""
    step, result = task.output_step, status.results[task.output_step.name]
    summary = relabel_summary(result.read_summary(), get_label_map(status))
    paths = [result.get_path(name) for name in step.previews if include_previews]
    previews = [base64.b64encode(path.read_bytes()).decode() for path in paths if path.exists()]
    rows = summary[step.table.name] if step.table else []
    return {"task": task, "table": step.table, "rows": rows, "previews": previews}
