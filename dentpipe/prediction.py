"""Inference without a home, for `dentpipe predict` and MLflow's pyfunc models."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_nifti, write_png
from dentpipe.resources import compute_weights_hash
from dentpipe.tasks.base import StepInputs, Summary
from dentpipe.tasks.registry import get_tasks, list_tasks
from dentpipe.tasks.spec import Modality, StepSpec, TaskSpec

SUMMARY_FILENAME = "teeth.json"
MASK_EXTENSIONS = {Modality.CBCT: ".nii.gz", Modality.XRAY: ".png"}


class Predictor:
    """Runs every task of a scan's modality. A task missing from `model_directories` uses its default."""

    def __init__(self, model_directories: Mapping[str, Path] | None = None) -> None:
        default_directories = {name: task.pretrained[0] for name, task in get_tasks().items()}
        self.model_directories = directories = default_directories | dict(model_directories or {})
        self.load_model = cache(lambda name: get_tasks()[name].predictor(directories[name]))
        self._hash_model = cache(lambda name: compute_weights_hash(directories[name]))

    def predict(
        self,
        scan: Volume | Radiograph,
        output_directory: Path | None = None,
        *,
        trust_orientation: bool = False,
    ) -> Summary:
        """Return the content of `teeth.json`, and write all output files if `output_directory` is given."""
        tasks = list_tasks(Modality.CBCT if isinstance(scan, Volume) else Modality.XRAY)
        inputs = StepInputs(scan, trust_orientation)
        for task in tasks:
            run_task(task, self.load_model(task.name), inputs)
        summary: Summary = {}
        for step in (step for task in tasks for step in task.steps):
            fields = step.implementation().describe(inputs[step.name])
            if "notes" in fields:
                fields["notes"] = summary.get("notes", []) + fields["notes"]
            for row in fields[step.table.name] if step.table and isinstance(scan, Radiograph) else ():
                if "box" in row:
                    row["box"] = inputs.scan.rotate_box_to_file_orientation(row["box"])
            summary |= fields
        summary["weights"] = {task.name: self._hash_model(task.name) for task in tasks}
        if output_directory:
            _write_outputs(tasks, inputs, output_directory)
            (output_directory / SUMMARY_FILENAME).write_text(json.dumps(summary, indent=1) + "\n")
        return summary


def run_task(task: TaskSpec, model: Any, inputs: StepInputs) -> None:
    """Run the steps of `task` in memory, and add their outputs to `inputs`."""
    for step in task.steps:
        inputs[step.name] = step.implementation().predict(model, inputs)


def write_previews(step: StepSpec, inputs: StepInputs, output_directory: Path) -> None:
    images = step.implementation().draw_previews(inputs[step.name], inputs)
    for filename, image in zip(step.previews, images, strict=True):
        write_png(image, output_directory / filename)


def list_output_filenames() -> set[str]:
    """Return the name of every file that `Predictor.predict` can write."""
    tasks = get_tasks().values()
    mask_names = {task.export.name + MASK_EXTENSIONS[task.modality] for task in tasks if task.export}
    preview_names = {name for task in tasks for step in task.steps for name in step.previews}
    return {SUMMARY_FILENAME, *mask_names, *preview_names}


def _write_outputs(tasks: list[TaskSpec], inputs: StepInputs, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        if task.export:
            mask = inputs[task.output_step.name].mask
            path = output_directory / (task.export.name + MASK_EXTENSIONS[task.modality])
            if isinstance(mask, Volume):
                write_nifti(mask, path)
            else:
                write_png(inputs.scan.to_file_orientation(mask), path)
    # Of the steps that have the same preview files, only the last is drawn.
    for step in {step.previews: step for task in tasks for step in task.steps}.values():
        write_previews(step, inputs, output_directory)
