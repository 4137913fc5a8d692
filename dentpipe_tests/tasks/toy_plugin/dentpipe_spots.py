"""A minimal task outside the package: it segments the tooth pixels that are above a learned threshold."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from dentpipe.evaluation.score import Score
from dentpipe.quality.assessment import Assessment
from dentpipe.quality.findings import QualityCheck, QualityFinding
from dentpipe.tasks.base import Scorer, Step, Trainer
from dentpipe.tasks.spec import (
    LabelKind,
    LazyCallable,
    MaskClass,
    MaskExport,
    Metric,
    Modality,
    StepSpec,
    Table,
    TaskSpec,
)
from dentpipe.tasks.teeth import TEETH_STEP

PRETRAINED_DIRECTORY = Path(__file__).with_name("spots-model")

TASK = TaskSpec(
    name="bright-spots",
    description="Segments the brightest pixels of the teeth.",
    modality=Modality.XRAY,
    upstream=("xray-teeth",),
    pretrained=(PRETRAINED_DIRECTORY,),
    predictor=LazyCallable(f"{__name__}:load_threshold"),
    steps=(
        StepSpec(
            name="spot_masks",
            description="The bright pixels of each tooth.",
            implementation=LazyCallable(f"{__name__}:SpotsStep"),
            table=Table("spots", {"fdi": "integer", "tooth_label": "integer", "area_px": "integer"}),
        ),
    ),
    label_kinds=(LabelKind("spots", "spot_dice"),),
    metrics=(Metric("spot_dice", "Dice"),),
    scorer=LazyCallable(f"{__name__}:SpotsScorer"),
    trainer=LazyCallable(f"{__name__}:SpotsTrainer"),
    check=LazyCallable(f"{__name__}:check_spots"),
    rules={"many_spots": QualityCheck.CONFIDENCE},
    export=MaskExport("spots", ("seg", "png"), {1: MaskClass("Spot", "38199008", "Tooth", (1, 1, 0))}),
)


class Spots(NamedTuple):
    mask: np.ndarray
    rows: list[dict]


def load_threshold(model_directory):
    return load_file(model_directory / "weights.safetensors")["threshold"].item()


def save_threshold(model_directory, threshold, training_hashes):
    model_directory.mkdir(parents=True)
    save_file({"threshold": np.array([threshold], float)}, model_directory / "weights.safetensors")
    (model_directory / "config.json").write_text(
        json.dumps({"model": TASK.name, "trained_on": training_hashes})
    )


class SpotsStep(Step[Spots]):
    def predict(self, model, inputs):
        teeth = inputs[TEETH_STEP]
        mask = (inputs.scan.pixels >= model) & (teeth.mask > 0)
        spot_areas = np.bincount(teeth.mask[mask], minlength=256).tolist()
        rows = [
            {"fdi": tooth.fdi, "tooth_label": tooth.label, "area_px": spot_areas[tooth.label]}
            for tooth in teeth.teeth
        ]
        return Spots(mask, rows)

    def save(self, output, directory):
        np.save(directory / "spots.npy", output.mask)

    def load(self, directory, summary, label_map):
        return Spots(np.load(directory / "spots.npy"), summary["spots"])

    def describe(self, output):
        return {"spots": output.rows}

    def to_labels(self, output):
        return {"spots": output.mask.astype(np.uint8)}


class SpotsScorer(Scorer):
    def score(self, inputs, labels):
        predicted_mask = inputs["spot_masks"].mask
        ground_truth = (labels.masks["spots"] > 0) & (inputs[TEETH_STEP].mask > 0)
        dice = 2 * (predicted_mask & ground_truth).sum() / (predicted_mask.sum() + ground_truth.sum())
        return [Score("spot_dice", float(dice))], []


class SpotsTrainer(Trainer):
    STEP_SECONDS = (0.01,)

    def build_example(self, inputs, labels):
        return inputs.scan.pixels[labels.masks["spots"] > 0].min()

    def fit(self, data):
        save_threshold(data.output_directory, min(data.train.iter_all_samples()), data.training_hashes)


def check_spots(inputs):
    spot_fraction = float(inputs["spot_masks"].mask.sum() / max((inputs[TEETH_STEP].mask > 0).sum(), 1))
    findings = [QualityFinding("many_spots", "Most tooth pixels are bright.")] if spot_fraction > 0.9 else []
    return Assessment({"spot_fraction": spot_fraction}, findings)
