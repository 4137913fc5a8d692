"""Rebuild models/cbct-teeth: python -m recipes.cbct_teeth DATA

DATA contains anatomy/ and cbct/. An interrupted run resumes from its checkpoints.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch

from dentpipe.imaging.digest import compute_content_hash
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.resample import build_grid_affine
from dentpipe.imaging.volume import Volume
from dentpipe.networks.bundle import read_config, save_bundle
from dentpipe.simulation.patient import simulate_patient
from dentpipe.simulation.shapes import read_tooth_templates
from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
from dentpipe.tasks.cbct_teeth.training.cases import CbctCase
from dentpipe.tasks.cbct_teeth.training.panoramas import build_annotated_panoramas
from dentpipe.tasks.cbct_teeth.training.pseudo_labels import create_pseudo_labels
from dentpipe.tasks.cbct_teeth.training.train import (
    train_coarse_segmenter,
    train_panorama_detector,
    train_roi_segmenter,
)
from dentpipe.tasks.xray_teeth.model import XrayTeethModel
from dentpipe.teeth.fdi import PERMANENT_ARCH, PERMANENT_NUMBERS, Jaw
from dentpipe.training.annotations import AnnotatedImage
from dentpipe.training.detector import copy_pretrained_weights
from dentpipe.training.loop import Schedule
from dentpipe.training.segmenter import train_segmenter
from recipes.cbct_inpainting import inpaint_teeth

TEMPLATE_NAMES = ("dentition-a", "dentition-c", "jaws-d", "jaws-e")
"""`dentition-b` is held out for evaluation."""
EDENTULOUS_INCISOR_POSITION = np.array([0.7, -268, 688])
"""The LPS position of the missing lower incisors in `cbct/toothless`."""
SIMULATED_COUNT = 160
REAL_SCANS = {"icat": "icat", "braces": "braces.nii.gz"}
MODEL_DIRECTORY = Path(__file__).parents[1] / "models/cbct-teeth"
XRAY_MODEL_DIRECTORY = MODEL_DIRECTORY.with_name("xray-teeth")


def main(data_directory: Path, checkpoint_directory: Path) -> None:
    torch.manual_seed(0)
    model = CbctTeethModel()
    edentulous_case = load_edentulous_case(data_directory)
    background_head = resample_background_head(edentulous_case)
    simulated_cases = [
        simulate_case(seed, data_directory, background_head) for seed in range(SIMULATED_COUNT)
    ]
    panoramas = train_on_simulated_scans(model, simulated_cases, edentulous_case, checkpoint_directory)
    save_model(model, [*simulated_cases, edentulous_case], checkpoint_directory / "first")
    real_cases = [load_pseudo_labelled_case(model, data_directory, name) for name in REAL_SCANS]
    fine_tune_on_real_scans(
        model, simulated_cases, panoramas, edentulous_case, real_cases, checkpoint_directory
    )
    save_model(model, [*simulated_cases, edentulous_case, *real_cases], MODEL_DIRECTORY)


def train_on_simulated_scans(
    model: CbctTeethModel, simulated_cases: list[CbctCase], edentulous: CbctCase, checkpoint_directory: Path
) -> list[AnnotatedImage]:
    """Run stage 1. Return the simulated panoramas, which stage 2 reuses."""

    def configure_stage(name: str, steps: int, learning_rate: float) -> tuple[Schedule, Path]:
        return Schedule(steps=steps, learning_rate=learning_rate), checkpoint_directory / f"{name}-first.pt"

    train_coarse_segmenter(
        model.coarse_segmenter, simulated_cases + 14 * [edentulous], *configure_stage("coarse", 1300, 4e-3)
    )
    train_roi_segmenter(model.roi_segmenter, simulated_cases, *configure_stage("roi", 2000, 4e-3))
    xray_model = XrayTeethModel.load(XRAY_MODEL_DIRECTORY)
    copy_pretrained_weights(model.detector, xray_model.detector)
    copy_pretrained_weights(model.segmenter, xray_model.segmenter)
    panoramas = build_annotated_panoramas(model, simulated_cases)
    train_panorama_detector(model.detector, panoramas, *configure_stage("detector", 450, 2e-3))
    train_segmenter(model.segmenter, panoramas, *configure_stage("segmenter", 500, 2e-3))
    return panoramas


def fine_tune_on_real_scans(
    model: CbctTeethModel,
    simulated_cases: list[CbctCase],
    simulated_panoramas: list[AnnotatedImage],
    edentulous: CbctCase,
    real_cases: list[CbctCase],
    checkpoint_directory: Path,
) -> None:
    """Run stage 2. The detector is first, so its panoramas come from scans unseen by the coarse model."""

    def configure_stage(name: str, steps: int, learning_rate: float) -> tuple[Schedule, Path]:
        return Schedule(
            steps=steps, learning_rate=learning_rate, seed=1
        ), checkpoint_directory / f"{name}-second.pt"

    inpainted_cases = simulate_missing_teeth(real_cases)
    panoramas = simulated_panoramas + 2 * build_annotated_panoramas(model, 3 * real_cases + inpainted_cases)
    train_panorama_detector(model.detector, panoramas, *configure_stage("detector", 600, 1.5e-3))
    all_cases = simulated_cases + 18 * [edentulous] + 14 * real_cases + 2 * inpainted_cases
    train_coarse_segmenter(model.coarse_segmenter, all_cases, *configure_stage("coarse", 700, 2e-3))
    train_roi_segmenter(
        model.roi_segmenter,
        simulated_cases + 6 * real_cases + inpainted_cases,
        *configure_stage("roi", 1700, 2e-3),
    )


def simulate_missing_teeth(real_cases: list[CbctCase]) -> list[CbctCase]:
    """Return six copies per case: four with random teeth removed, no upper teeth, no lower posteriors."""
    rng = np.random.default_rng(0)
    case_copies = []
    for case in real_cases:
        removed_sets = [
            rng.choice(PERMANENT_NUMBERS, count, replace=False).tolist() for count in (3, 6, 9, 16)
        ]
        removed_sets += [
            PERMANENT_ARCH[Jaw.UPPER],
            [fdi for fdi in PERMANENT_ARCH[Jaw.LOWER] if fdi % 10 > 4],
        ]
        case_copies += [inpaint_teeth(case, removed_numbers, rng) for removed_numbers in removed_sets]
    return case_copies


def save_model(model: CbctTeethModel, cases: list[CbctCase], directory: Path) -> None:
    training_hashes = {compute_content_hash(case.scan) for case in cases} | set(
        read_config(XRAY_MODEL_DIRECTORY)["trained_on"]
    )
    save_bundle(directory, {"model": "cbct-teeth", "trained_on": sorted(training_hashes)}, model)


def load_pseudo_labelled_case(model: CbctTeethModel, data_directory: Path, name: str) -> CbctCase:
    with (data_directory / f"cbct/{name}.points.csv").open() as file:
        rows = list(csv.DictReader(file))
    points = {int(row["fdi"]): (float(row["x"]), float(row["y"]), float(row["z"])) for row in rows}
    return create_pseudo_labels(model, read_cbct(data_directory / "cbct" / REAL_SCANS[name]), points)


def read_cbct(path: Path) -> Volume:
    scan = read_scan(path)
    assert isinstance(scan, Volume)
    return scan


def load_edentulous_case(data_directory: Path) -> CbctCase:
    scan = read_cbct(data_directory / "cbct/toothless")
    labels = Volume(np.zeros(scan.voxels.shape, np.uint8), scan.affine)
    return CbctCase(scan, labels, EDENTULOUS_INCISOR_POSITION + np.array([0, 22, 0]))


def resample_background_head(edentulous: CbctCase) -> Volume:
    """Resample the edentulous head to the coordinates of the simulator."""
    affine = build_grid_affine([-60, -25, -55], 0.6)
    head = edentulous.normalizer.resample_normalized(
        edentulous.scan, build_grid_affine(EDENTULOUS_INCISOR_POSITION, 1) @ affine, (200, 200, 180)
    )
    return Volume(head.voxels, affine)


def simulate_case(seed: int, data_directory: Path, background: Volume) -> CbctCase:
    """Use one scanner per case, template teeth in 2 of 3 cases and the real background in 1 of 8."""
    templates = [
        template
        for name in TEMPLATE_NAMES
        for template in read_tooth_templates(data_directory / f"anatomy/{name}.nii.gz")
    ]
    patient = simulate_patient(
        seed,
        templates=templates if seed % 3 else (),
        scanner=seed,
        missing=28 if seed % 40 == 39 else None,
        host=background if seed % 8 == 7 else None,
    )
    return CbctCase(patient.scan, patient.labels, patient.mouth_center)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--checkpoints", type=Path, default=Path("build/cbct-teeth"))
    arguments = parser.parse_args()
    main(arguments.data, arguments.checkpoints)
