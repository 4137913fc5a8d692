"""Accuracy of `xray-teeth` on the real test images: python benchmarks/xray_teeth.py DATA"""

from collections import Counter

import numpy as np
from xray_predictions import Predictions, divide_counts, format_estimate

from dentpipe.evaluation.teeth import match_radiograph
from dentpipe.teeth.fdi import ALL_NUMBERS, PERMANENT_NUMBERS
from dentpipe.teeth.result import XrayTeeth
from recipes import xray_datasets as datasets
from recipes.xray_datasets import DatasetImage, draw_mask

CHILDREN_PREFIX = "cate6"
"""The images of `NUMBERING` with over 32 teeth, whose labels give primary teeth permanent numbers."""
MAX_PRIMARY_TOOTH_WIDTH = 145
"""In pixels; a wider `primary tooth` polygon holds several teeth."""


def count_numbered_teeth(image: DatasetImage, teeth: XrayTeeth) -> tuple[int, int, float]:
    """Twice the correct teeth, the predicted plus the labelled teeth, and twice the correct Dice sum."""
    masks = {
        int(name): draw_mask(polygons, teeth.mask.shape)
        for name, polygons in image.polygons.items()
        if name.isdigit() and polygons
    }
    matches = match_radiograph(teeth, masks)
    correct = [match.predicted for match in matches if match.predicted and match.predicted == match.truth]
    dice = [
        2 * (p & masks[fdi]).sum() / (p.sum() + masks[fdi].sum())
        for fdi in correct
        for p in [teeth.mask == fdi]
    ]
    return 2 * len(correct), sum(bool(tooth.fdi) for tooth in teeth.teeth) + len(masks), 2 * sum(dice)


def print_numbering(predictions: Predictions) -> None:
    for source in (datasets.NUMBERING, datasets.RESTORED):
        counts = {
            image.path.name: count_numbered_teeth(image, teeth)
            for image, teeth in predictions.iter_teeth(source)
        }
        adults = [row for name, row in counts.items() if not name.startswith(CHILDREN_PREFIX)]
        for title, rows in {source: list(counts.values()), f"{source}, no children": adults}.items():
            f1 = format_estimate(rows, lambda correct, total, _: correct / total)
            dice = format_estimate(rows, lambda correct, _, dice: dice / correct)
            print(f"{title}: {len(rows)} images, numbering F1 {f1}, Dice of correct teeth {dice}")


def find_dominant_label(teeth: XrayTeeth, polygon: np.ndarray) -> int:
    """The tooth label that covers most of `polygon`, or 0 if none covers 30% of it."""
    labels = teeth.mask[draw_mask([polygon], teeth.mask.shape)]
    counts = np.bincount(labels, minlength=2)
    return int(counts[1:].argmax() + 1) if counts[1:].max() >= 0.3 * len(labels) else 0


def print_non_permanent(predictions: Predictions) -> None:
    sources = datasets.PANORAMIC_A, datasets.PANORAMIC_B, datasets.RESTORED
    results = [result for source in sources for result in predictions.iter_teeth(source)]
    for category in ("primary tooth", "implant"):
        images = [
            [find_dominant_label(teeth, p) for p in polygons if np.ptp(p[:, 0]) <= MAX_PRIMARY_TOOTH_WIDTH]
            for image, teeth in results
            if (polygons := image.polygons.get(category))
        ]
        rows = [
            (sum(label not in PERMANENT_NUMBERS for label in labels), len(labels))
            for labels in images
            if labels
        ]
        outcomes = Counter(classify_label(label) for labels in images for label in labels)
        print(f"{category}: {len(rows)} images, {dict(outcomes)}")
        print(f"  without a permanent number {format_estimate(rows, divide_counts)}")


def classify_label(label: int) -> str:
    if label in ALL_NUMBERS:
        return "permanent number" if label in PERMANENT_NUMBERS else "primary number"
    return "unnumbered" if label else "not detected"


def print_views(predictions: Predictions) -> None:
    for source in datasets.VIEWS:
        views = Counter(
            str(teeth.view) if teeth else "rejected" for _, teeth in predictions.iter_teeth(source)
        )
        print(f"{source}: {dict(views)}")


def print_root_coverage(predictions: Predictions) -> None:
    rows = []
    for image, teeth in predictions.iter_teeth(datasets.PERIAPICAL):
        roots = [p for name, polygons in image.polygons.items() if name.endswith(" root") for p in polygons]
        masks = (draw_mask([root], teeth.mask.shape) for root in roots) if teeth else ()
        rows.append((sum((teeth.mask[mask] > 0).mean() >= 0.8 for mask in masks), len(roots)))
    print(f"periapical roots that are 80% inside a tooth mask: {format_estimate(rows, divide_counts)}")


if __name__ == "__main__":
    predictions = Predictions(**vars(Predictions.create_parser(__doc__).parse_args()))
    for print_figures in (print_numbering, print_non_permanent, print_root_coverage, print_views):
        print_figures(predictions)
