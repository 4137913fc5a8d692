"""Submitting a review, and applying its corrections to the current results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dentpipe.errors import DentpipeError
from dentpipe.pipeline.outputs import load_output
from dentpipe.pipeline.plan import QUALITY_STEP
from dentpipe.pipeline.status import ScanStatus
from dentpipe.quality.corrections import (
    Correction,
    compute_label_changes,
    find_corrected_tooth,
    get_tooth_center,
)
from dentpipe.quality.findings import QualityFinding
from dentpipe.storage.reviews import Review, Verdict, read_review, write_review
from dentpipe.tasks.registry import list_tasks
from dentpipe.tasks.spec import Modality
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.teeth.fdi import ALL_NUMBERS, PERMANENT_NUMBERS

if TYPE_CHECKING:
    from dentpipe.imaging.labels import Labels

MAX_NOTE_LENGTH, MAX_NAME_LENGTH = 2000, 60


def get_label_map(status: ScanStatus) -> dict[int, int]:
    """Return the new mask label of each current tooth that the scan's review renumbers."""
    review, teeth_result = read_review(status.scan), status.results.get(TEETH_STEP)
    if not (review and review.corrections and teeth_result and teeth_result.is_done):
        return {}
    return compute_label_changes(teeth_result.read_summary()["teeth"], review.corrections)


def submit_review(
    status: ScanStatus,
    verdict: Verdict,
    *,
    result_key: str,
    numbers: Mapping[int, int | None] | None = None,
    note: str = "",
    reviewer: str = "",
) -> None:
    """Replace the scan's review. `numbers` maps predicted tooth labels to corrected FDI numbers."""
    quality_result = status.results.get(QUALITY_STEP)
    if not (quality_result and quality_result.is_done and quality_result.key == result_key):
        raise DentpipeError("The result has changed since you opened it. Reload the page.")
    if verdict == Verdict.REJECTED and not note.strip():
        raise DentpipeError("A rejection requires a note that gives the reason.")
    if len(note) > MAX_NOTE_LENGTH or len(reviewer) > MAX_NAME_LENGTH:
        raise DentpipeError(
            f"The limits are {MAX_NOTE_LENGTH} characters for a note, {MAX_NAME_LENGTH} for a name."
        )
    valid_numbers = ALL_NUMBERS if status.scan.record.modality == Modality.XRAY else PERMANENT_NUMBERS
    if invalid_numbers := [fdi for fdi in (numbers or {}).values() if fdi not in (*valid_numbers, None)]:
        raise DentpipeError(f"{invalid_numbers[0]} is not a valid FDI number for this scan's modality.")
    teeth, last_review = status.results[TEETH_STEP].read_summary()["teeth"], read_review(status.scan)
    corrections = _merge_corrections(teeth, numbers or {}, last_review.corrections if last_review else [])
    if verdict == Verdict.CORRECTED and not corrections:
        raise DentpipeError("No number differs from the prediction. Change one, or accept the result.")
    findings = [QualityFinding(**fields) for fields in quality_result.read_summary()["findings"]]
    review = Review(
        verdict=verdict,
        note=note.strip(),
        reviewer=reviewer.strip(),
        result_key=result_key,
        weights_hashes=dict(quality_result.weights_hashes),
        reviewed_findings=[finding.signature for finding in findings],
        corrections=corrections,
    )
    label_map = compute_label_changes(teeth, corrections)
    labels = _build_labels(status, label_map) if verdict == Verdict.ACCEPTED else None
    write_review(status.scan, review, labels)


def _merge_corrections(
    teeth: list[dict], numbers: Mapping[int, int | None], previous: list[Correction]
) -> list[Correction]:
    """Keep `previous` corrections even where this model agrees or lacks the tooth: the next model may not."""
    teeth_by_label = {tooth["label"]: tooth for tooth in teeth}
    if unknown_labels := numbers.keys() - teeth_by_label.keys():
        raise DentpipeError(f"The scan has no tooth with the label {min(unknown_labels)}.")
    fdi_numbers = [fdi for fdi in numbers.values() if fdi]
    if duplicates := [fdi for fdi in fdi_numbers if fdi_numbers.count(fdi) > 1]:
        raise DentpipeError(f"Two teeth have the number {duplicates[0]}. Change one of them.")
    previous_labels, retained_corrections = set(), []
    for correction in previous:
        label = (find_corrected_tooth(teeth, correction) or {}).get("label")
        previous_labels.add(label)
        if label not in numbers and correction.fdi not in fdi_numbers:
            retained_corrections.append(correction)
    return retained_corrections + [
        Correction(get_tooth_center(teeth_by_label[label]), fdi)
        for label, fdi in numbers.items()
        if fdi != teeth_by_label[label]["fdi"] or label in previous_labels
    ]


def _build_labels(status: ScanStatus, label_map: dict[int, int]) -> Labels:
    from dentpipe.imaging.labels import Labels

    fields: dict[str, Any] = {}
    for step in (task.output_step for task in list_tasks(status.scan.record.modality)):
        if (result := status.results.get(step.name)) and result.is_done:
            fields |= step.implementation().to_labels(load_output(result, label_map))
    return Labels.from_dict(fields)
