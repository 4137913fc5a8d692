"""Ablation of the FCM-FRWS pipeline on the real test images: python benchmarks/caries_fcm.py DATA"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from xray_predictions import MODELS_DIRECTORY, Predictions

from dentpipe.tasks.caries.metrics import score_caries
from dentpipe.tasks.caries.model import CariesModel, load_caries_model
from recipes.xray_datasets import CROPS, DC1000

STAGES = ("matching", "mean_filter", "closing", "crowns", "weighting", "otsu", "mdot", "selection")
METRICS = ("dice", "lesion_sensitivity", "false_marks", "tooth_f1")


def build_variants() -> dict[str, CariesModel]:
    full = load_caries_model(MODELS_DIRECTORY / "caries-fcm").method
    clustering = replace(full, **{stage: stage == "crowns" for stage in STAGES})
    variants = {"FCM": clustering, "FCM-FRWS": replace(clustering, weighting=True), "All stages": full}
    variants |= {f"Without `{stage}`": replace(full, **{stage: False}) for stage in STAGES}
    return {name: CariesModel(pipeline) for name, pipeline in variants.items()}


def main(predictions: Predictions) -> None:
    variants, values = build_variants(), defaultdict(list)
    for source in (DC1000, CROPS):
        for image, teeth in predictions.iter_teeth(source):
            radiograph = image.read_radiograph()
            ground_truth = image.read_caries_mask(radiograph.pixels.shape)
            for name, model in variants.items() if teeth and ground_truth.any() else ():
                for score in score_caries(model.predict_caries(radiograph, teeth), ground_truth, teeth):
                    values[name, source, score.metric.removeprefix("caries_")].append(score.value)
    print("| Variant |", " | ".join(METRICS), "|")
    for name in variants:
        cells = ([np.mean(values[name, source, metric]) for source in (DC1000, CROPS)] for metric in METRICS)
        print(f"| {name} |", " | ".join(f"{first:.2f}; {second:.2f}" for first, second in cells), "|")


if __name__ == "__main__":
    main(Predictions(**vars(Predictions.create_parser(__doc__).parse_args())))
