"""The model card of a trained version."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dentpipe.formatting import pluralize
from dentpipe.lifecycle.dataset import LabelledDataset, LabelledScan
from dentpipe.lifecycle.splits import Split
from dentpipe.tasks.registry import get_task

SETTINGS = ("steps", "skipped_steps", "learning_rate", "seed", "device", "data_fingerprint", "code_version")


def render_model_card(report: dict[str, Any], dataset: LabelledDataset) -> str:
    """Return Markdown for the `report` of `train_model`."""
    task, parent = get_task(report["model"]), report["parent"]
    origin_text = f"version {parent}, whose card lists its training data" if parent else "scratch"
    origin_text += ", with an encoder pretrained on ImageNet" * report["imagenet"]
    accepted_count = sum(sample.is_from_review for sample in dataset.used)
    weak_count = sum(task.label_kinds[0].name not in sample.record.kinds for sample in dataset.used)
    notes = [
        f"With its ancestors, it was trained on {pluralize(report['trained_on'], 'scan')}. "
        "Their patients are excluded from its evaluations.",
        accepted_count
        and f"It was trained on {pluralize(accepted_count, 'model-labelled scan')}, accepted in review.",
        weak_count
        and f"{pluralize(weak_count, 'scan has', 'scans have')} model-labelled masks, from points or boxes.",
        *(f"Excluded {pluralize(count, 'scan')}. {reason}" for reason, count in report["left_out"].items()),
    ]
    sections = [
        f"# {task.name}",
        f"{task.description} Trained by `dentpipe train` from {origin_text}.",
        "For research and evaluation. It is not a medical device, and the terms of its data apply to it.",
        "## Data",
        _format_table(["Cohort", "Scanner", "Split", "Patients", "Scans"], _count_samples(dataset.used)),
        " ".join(str(note) for note in notes if note),
        "## Training",
        _format_table(["Setting", "Value"], [(key.replace("_", " "), report[key]) for key in SETTINGS]),
        "## Metrics",
        *format_metrics(report),
        "`dentpipe evaluate` measures it on held-out patients.",
    ]
    return "\n\n".join(sections) + "\n"


def format_metrics(report: dict[str, Any]) -> list[str]:
    lines = ["No validation patient could be scored."]
    if metrics := report["validation"]:
        base_note = "" if metrics["before"] is None else f" The starting version has {metrics['before']:.3f}."
        bias_note = " Thresholds were tuned on them, so the value is optimistic." * metrics["tuned"]
        patients = pluralize(metrics["patients"], "patient")
        lines = [
            f"Validation {metrics['metric']}: {metrics['after']:.3f} on {patients}.{bias_note}{base_note}"
        ]
    if metrics := report["cross_validation"]:
        folds = ", ".join("none" if value is None else f"{value:.3f}" for value in metrics["folds"])
        low, high = metrics["low"], metrics["high"]
        interval = "" if low is None else f" (95% interval {low:.3f} to {high:.3f})"
        lines.append(
            f"Cross-validated {metrics['metric']}: {metrics['mean']:.3f}{interval} "
            f"on {pluralize(metrics['patients'], 'patient')}. By fold: {folds}."
        )
    return lines


def _count_samples(samples: Sequence[LabelledScan]) -> list[tuple[object, ...]]:
    patients: dict[tuple[str, str, Split], list[object]] = defaultdict(list)
    for sample in samples:
        record = sample.scan.record
        patients[record.cohort, record.scanner or "not stated", sample.patient.split].append(sample.patient)
    return [(*key, len(set(patients[key])), len(patients[key])) for key in sorted(patients)]


def _format_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *([_escape_markdown(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escape_markdown(cell: object) -> str:
    """Cohort and scanner names are untrusted input."""
    return re.sub(r"([\\`*_\[\]<>|!&~:@])", r"\\\1", " ".join(str(cell).split()))
