"""Write the two cohorts of the guide in docs/models.md: python benchmarks/caries_cohorts.py DATA OUT"""

import argparse
import csv
import shutil
from pathlib import Path

from recipes.xray_datasets import CROPS, DC1000, Split, list_images


def write_cohort(output_directory: Path, splits: dict[Path, Split]) -> None:
    """Copy each image with its mask, and write its split to the manifest."""
    for name in ("images", "masks"):
        (output_directory / name).mkdir(parents=True)
    for path in splits:
        shutil.copy(path, output_directory / "images")
        shutil.copy(path.parents[1] / "masks" / f"{path.stem}.png", output_directory / "masks")
    rows = [(f"images/{path.name}", split) for path, split in splits.items()]
    with (output_directory / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "split"), *rows])


def main(data_directory: Path, output_directory: Path, crop_stride: int) -> None:
    for name, source, splits, stride in (
        ("crops", CROPS, (Split.TRAIN, Split.VALIDATION), crop_stride),
        ("hospital", DC1000, tuple(Split), 1),
    ):
        images = {split: list_images(data_directory, source, split)[::stride] for split in splits}
        write_cohort(
            output_directory / name, {image.path: split for split in splits for image in images[split]}
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--every", dest="crop_stride", type=int, default=8, help="Use every nth crop.")
    main(**vars(parser.parse_args()))
