"""Accuracy and calibration of `caries` on the real test images: python benchmarks/caries_accuracy.py DATA"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from xray_predictions import Predictions, divide_counts, format_estimate

from dentpipe.tasks.caries.lesions import iter_regions
from dentpipe.tasks.caries.result import Caries
from dentpipe.teeth.crop import convert_box_to_slices
from dentpipe.teeth.detector import compute_box_iou
from dentpipe.teeth.fdi import ToothType
from dentpipe.teeth.result import View, XrayTeeth
from dentpipe.training.annotations import compute_bounding_box
from recipes import xray_datasets as datasets
from recipes.xray_datasets import VIEWS, DatasetImage

SOURCES = [source for source in VIEWS if source not in (datasets.NUMBERING, datasets.RESTORED)]
MIN_IOU = 0.1
FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2)
MAX_LESIONS_PER_IMAGE = 5


@dataclass(frozen=True)
class ImageResult:
    confidence: np.ndarray
    """(candidates,), in descending order."""
    matches: np.ndarray
    """(candidates, labels): whether the boxes have `MIN_IOU`, or the candidate's centre is in the label's."""
    threshold: float
    dice: float | None
    anterior: np.ndarray
    """(labels,): whether the nearest predicted tooth is an incisor or a canine."""

    def count_hits(self, threshold: float | None = None) -> tuple[int, int, int, int]:
        """Detected labels, labels, correct predictions and predictions at `threshold` or the model's own."""
        matches = self.matches[self.confidence >= (self.threshold if threshold is None else threshold)]
        return matches.any(0).sum(), matches.shape[1], matches.any(1).sum(), len(matches)


def score_image(
    image: DatasetImage, teeth: XrayTeeth | None, caries: Caries | None, threshold: float
) -> ImageResult:
    """A rejected image counts as one with no prediction."""
    shape = image.read_radiograph().pixels.shape
    ground_truth, lesions = image.read_caries_mask(shape), caries.lesions if caries else []
    regions = [np.column_stack(pixels[::-1]) for pixels in iter_regions(ground_truth)]
    labels = np.reshape(
        [*map(compute_bounding_box, image.polygons.get("caries", regions)), *image.boxes], (-1, 4)
    )
    boxes = np.reshape([lesion.box for lesion in lesions], (-1, 4))
    centers = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    inside = ((labels[:, :2] <= centers) & (centers <= labels[:, 2:])).all(-1)
    mask = np.zeros(shape, bool)
    for lesion in (lesion for lesion in lesions if lesion.confidence >= threshold):
        window = convert_box_to_slices(lesion.box, 0, shape)
        mask[window] = caries.mask[window]
    dice = 2 * (mask & ground_truth).sum() / (mask.sum() + ground_truth.sum()) if ground_truth.any() else None
    return ImageResult(
        np.array([lesion.confidence for lesion in lesions]),
        inside | (compute_box_iou(boxes, labels) >= MIN_IOU),
        threshold,
        dice,
        np.array([is_anterior(box, teeth) for box in labels], bool),
    )


def is_anterior(box: np.ndarray, teeth: XrayTeeth | None) -> bool:
    labels = (
        teeth.mask[convert_box_to_slices(box, 2, teeth.mask.shape)].ravel() if teeth else np.zeros(0, int)
    )
    label = np.bincount(labels[labels > 0], minlength=1).argmax()
    return (
        any(t.label == label and t.type in (ToothType.INCISOR, ToothType.CANINE) for t in teeth.teeth)
        if label
        else False
    )


def compute_f1(detected: int, label_count: int, correct: int, prediction_count: int) -> float:
    recall, precision = divide_counts(detected, label_count), divide_counts(correct, prediction_count)
    return 2 * recall * precision / (recall + precision or 1)


def compute_froc(results: list[ImageResult]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """False positives per image, sensitivity and predictions per image, over descending thresholds."""
    detected, label_count, correct, prediction_count = np.array(
        [
            np.sum([result.count_hits(threshold) for result in results], 0)
            for threshold in np.linspace(1, 0, 201)
        ]
    ).T
    return (
        (prediction_count - correct) / len(results),
        detected / label_count,
        prediction_count / len(results),
    )


def print_figures(source: str, results: list[ImageResult]) -> None:
    counts = [result.count_hits() for result in results]
    detected, label_count, correct, prediction_count = np.sum(counts, 0)
    false_positive_rate = (prediction_count - correct) / len(results)
    print(f"{source}: {len(results)} images, {label_count} lesions")
    print(f"  F1 {format_estimate(counts, compute_f1)}")
    print(
        f"  sensitivity {detected / label_count:.3f} at {false_positive_rate:.2f} false positives per image"
    )
    if dice := [(result.dice, 1) for result in results if result.dice is not None]:
        print(f"  mean Dice {format_estimate(dice, divide_counts)}")
    if negatives := [row[3] == 0 for row in counts if not row[1]]:
        print(f"  {sum(negatives)} of {len(negatives)} images without a lesion have no prediction")
    anterior = np.concatenate([r.matches[r.confidence >= r.threshold].any(0)[r.anterior] for r in results])
    print(f"  {anterior.sum()} of {len(anterior)} lesions of incisors and canines detected")
    false_positives, sensitivity, predictions = compute_froc(results)
    limited = sensitivity[predictions <= MAX_LESIONS_PER_IMAGE].max()
    print(
        "  sensitivity by FP per image",
        {r: f"{sensitivity[false_positives <= r].max():.2f}" for r in FALSE_POSITIVE_RATES},
    )
    print(f"  sensitivity at {MAX_LESIONS_PER_IMAGE} predictions per image {limited:.2f}")


def plot_curves(results: dict[str, list[ImageResult]], path: Path) -> None:
    figure = Figure((10, 4.2), layout="constrained")
    reliability, froc = figure.subplots(1, 2)
    reliability.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for view in View:
        selected = [result for source in results if VIEWS[source] is view for result in results[source]]
        if selected:
            hits = np.concatenate([result.matches.any(1) for result in selected])
            confidence = np.concatenate([result.confidence for result in selected])
            precision, mean_confidence = calibration_curve(hits, confidence, n_bins=6, strategy="uniform")
            reliability.plot(mean_confidence, precision, marker="o", label=f"{view} ({len(hits)} candidates)")
    reliability.set(title="Reliability", xlabel="Confidence", ylabel="Fraction that matches a label")
    for source, source_results in results.items():
        froc.plot(*compute_froc(source_results)[:2], label=source)
    froc.set(title="FROC", xlabel="False positives per image", ylabel="Sensitivity", xlim=(0, 3), ylim=(0, 1))
    reliability.legend()
    froc.legend(fontsize="small")
    figure.savefig(path, dpi=90)


def score_source(predictions: Predictions, source: str) -> list[ImageResult]:
    settings = predictions.caries_model.settings
    return [
        score_image(image, teeth, caries, settings[teeth.view].confidence if teeth else 1)
        for image, teeth, caries in predictions.iter_caries(source)
    ]


if __name__ == "__main__":
    parser = Predictions.create_parser(__doc__)
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--plot", type=Path, help="Where to save the reliability and FROC curves.")
    arguments = vars(parser.parse_args())
    sources, plot_path = arguments.pop("sources"), arguments.pop("plot")
    predictions = Predictions(**arguments)
    results = {source: score_source(predictions, source) for source in sources}
    for source, source_results in results.items():
        print_figures(source, source_results)
    if plot_path:
        plot_curves(results, plot_path)
