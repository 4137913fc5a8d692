"""Accuracy of `cbct-teeth`: python benchmarks/cbct_accuracy.py DATA [--model DIRECTORY] [--only PART]

DATA contains cbct/ and anatomy/. The part `real` needs `check_teeth.py` in its parent directory.
"""

import argparse
import runpy
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from tabulate import tabulate
from tqdm import trange

from dentpipe.evaluation.comparison import bootstrap_mean, compare_paired
from dentpipe.evaluation.teeth import score_volume
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.resample import (
    build_centered_affine,
    build_grid_affine,
    crop_volume,
    get_bounding_slices,
    get_grid_corners,
    resample_volume,
)
from dentpipe.imaging.volume import Volume, transform_points
from dentpipe.imaging.write import write_nifti
from dentpipe.resources import PRETRAINED_DIRECTORY
from dentpipe.simulation.patient import simulate_patient
from dentpipe.simulation.shapes import read_tooth_templates
from dentpipe.tasks.cbct_teeth.candidates import ToothCandidate, find_candidates
from dentpipe.tasks.cbct_teeth.classification import ToothClassification, classify_candidates
from dentpipe.tasks.cbct_teeth.model import CbctTeethModel
from dentpipe.tasks.cbct_teeth.panorama import Panoramas
from dentpipe.tasks.cbct_teeth.paste import paste_teeth
from dentpipe.tasks.cbct_teeth.roi import LOOSE, TIGHT, segment_rois
from dentpipe.teeth.fdi import PERMANENT_ARCH, Jaw, get_tooth_type, is_left, mirror_fdi
from dentpipe.teeth.result import CbctTeeth

Points = dict[int, np.ndarray]
Case = tuple[Volume, Points]
SIMULATED_PATIENT_COUNT = 27
FIRST_SEED = 20_000


def rotate_case(degrees: list[float], scan: Volume, points: Points) -> Case:
    """Rotate the head about the teeth, and resample it on an axis-aligned 0.5 mm grid."""
    center = np.mean(list(points.values()), axis=0)
    rotation = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    affine = build_grid_affine(center - rotation @ center, rotation)
    rotated_scan = resample_isotropic(Volume(scan.voxels, affine @ scan.affine), 0.5)
    return rotated_scan, {fdi: transform_points(affine, point) for fdi, point in points.items()}


def resample_isotropic(scan: Volume, spacing: float) -> Volume:
    grid_corners = get_grid_corners(scan.affine, scan.voxels.shape)
    shape = (np.ptp(grid_corners, axis=0) / spacing).astype(int).tolist()
    affine = build_centered_affine(grid_corners.mean(0), np.eye(3) * spacing, shape)
    return resample_volume(scan, affine, shape, fill=float(scan.voxels[::4, ::4, ::4].min()))


def crop_case(keep: Callable[[int], bool], margin_mm: list[float], scan: Volume, points: Points) -> Case:
    """Crop to the teeth that `keep` selects. Every tooth whose point is in the crop is scored."""
    selected_points = np.array([point for fdi, point in points.items() if keep(fdi)])
    min_corner, max_corner = selected_points.min(0) - margin_mm, selected_points.max(0) + margin_mm
    visible_points = {
        fdi: point
        for fdi, point in points.items()
        if (min_corner < point).all() and (point < max_corner).all()
    }
    return crop_volume(scan, get_bounding_slices(scan, np.array([min_corner, max_corner]))), visible_points


def mirror_case(scan: Volume, points: Points) -> Case:
    flip_affine = build_grid_affine([0, 0, 0], np.array([-1, 1, 1]))
    return Volume(scan.voxels, flip_affine @ scan.affine), {
        mirror_fdi(fdi): transform_points(flip_affine, point) for fdi, point in points.items()
    }


TRANSFORMS: dict[str, Callable[[Volume, Points], Case]] = {
    "as scanned": lambda scan, points: (scan, points),
    "pitch 20° down": partial(rotate_case, [20, 0, 0]),
    "pitch 20° up": partial(rotate_case, [-20, 0, 0]),
    "roll 20°": partial(rotate_case, [0, 20, 0]),
    "yaw 20°": partial(rotate_case, [0, 0, 20]),
    "0.8 mm": lambda scan, points: (resample_isotropic(scan, 0.8), points),
    "1.0 mm": lambda scan, points: (resample_isotropic(scan, 1.0), points),
    "intensity / 3 + 2000": lambda scan, points: (Volume(scan.voxels // 3 + 2000, scan.affine), points),
    "cropped to the jaws": partial(crop_case, lambda fdi: True, [10, 10, 16]),
    "left posterior teeth": partial(crop_case, lambda fdi: is_left(fdi) and fdi % 10 > 3, [10, 4, 16]),
    "mirrored": mirror_case,
}


def run_real(model: CbctTeethModel, data: Path) -> None:
    score_points = runpy.run_path(str(data.parent / "check_teeth.py"))["score"]
    rows = []
    for name, filename in (("icat", "icat"), ("braces", "braces.nii.gz")):
        table = np.loadtxt(data / f"cbct/{name}.points.csv", delimiter=",", skiprows=1)
        original_case = read_scan(data / "cbct" / filename), {int(row[0]): row[1:] for row in table}
        for transform_name, transform in TRANSFORMS.items():
            scan, points = transform(*original_case)
            with tempfile.TemporaryDirectory() as directory:
                write_nifti(
                    model.predict_teeth(scan, model.compute_panoramas(scan)).mask,
                    Path(directory, "teeth.nii"),
                )
                lines = [",".join(map(str, [fdi, *point])) for fdi, point in points.items()]
                Path(directory, "points.csv").write_text("\n".join(["fdi,x,y,z", *lines]))
                rows.append(
                    {"scan": name, "transform": transform_name}
                    | score_points(f"{directory}/teeth.nii", f"{directory}/points.csv")
                )
    print(tabulate(rows, headers="keys"))
    edentulous_scan = read_scan(data / "cbct/toothless")
    print(
        "Teeth in toothless:",
        len(model.predict_teeth(edentulous_scan, model.compute_panoramas(edentulous_scan)).teeth),
    )


def number_by_type(
    candidates: list[ToothCandidate], panoramas: Panoramas, jaw: Jaw
) -> list[ToothClassification]:
    """Number the teeth from their types and positions, without the detector's number probabilities."""
    masked_candidates = [
        replace(candidate, detection=replace(candidate.detection, numbers=np.ones((1, 32))))
        for candidate in candidates
    ]
    return classify_candidates(masked_candidates, panoramas, jaw)[0]


def number_directly(
    candidates: list[ToothCandidate], panoramas: Panoramas, jaw: Jaw
) -> list[ToothClassification]:
    """Use the detector's most probable number. In a conflict, the more confident detection keeps it."""
    fdi_numbers = [
        PERMANENT_ARCH[jaw][candidate.detection.compute_number_log_probabilities(jaw).argmax()]
        for candidate in candidates
    ]
    return [
        ToothClassification(
            None if fdi in fdi_numbers[:index] else fdi,
            get_tooth_type(fdi),
            float(candidate.detection.confidence[0]),
        )
        for index, (fdi, candidate) in enumerate(zip(fdi_numbers, candidates, strict=True))
    ]


def predict_variants(model: CbctTeethModel, scan: Volume) -> dict[str, CbctTeeth]:
    panoramas = model.compute_panoramas(scan)
    normalizer = panoramas.segmentation.normalizer
    results = {"default": model.predict_teeth(scan, panoramas)}
    for name, zeroed_channel in (("loose ROI only", TIGHT), ("tight ROI only", LOOSE)):
        with model.roi_segmenter.register_forward_pre_hook(
            lambda _, x, channel=zeroed_channel: zero_channel(x[0], channel)
        ):
            results[name] = model.predict_teeth(scan, panoramas)
    detect_in_jaw = partial(
        find_candidates,
        model.detector,
        model.segmenter,
        partial(segment_rois, model.roi_segmenter, scan, normalizer),
    )
    candidates = {jaw: detect_in_jaw(panoramas, jaw) for jaw in Jaw}
    for name, numbering_function in (
        ("type, then number", number_by_type),
        ("direct numbering", number_directly),
    ):
        teeth = [
            numbered_candidate
            for jaw in Jaw
            for numbered_candidate in zip(
                candidates[jaw], numbering_function(candidates[jaw], panoramas, jaw), strict=True
            )
        ]
        results[name] = CbctTeeth(*paste_teeth(scan, normalizer, teeth), [])
    return results


def zero_channel(batch, channel: int) -> None:
    batch[:, channel] = 0


def run_simulated(model: CbctTeethModel, data: Path) -> None:
    """Score patients built from the held-out dentition, with 0 to 8 missing teeth and unseen scanners."""
    templates = read_tooth_templates(data / "anatomy/dentition-b.nii.gz")
    metric_values = defaultdict(lambda: defaultdict(list))
    for seed in trange(FIRST_SEED, FIRST_SEED + SIMULATED_PATIENT_COUNT):
        patient = simulate_patient(seed, templates=templates, scanner=seed, missing=seed % 9)
        for variant, teeth in predict_variants(model, patient.scan).items():
            for score in score_volume(teeth, patient.labels):
                if score.fdi is None:
                    metric_values[variant][score.metric].append(score.value)
    print(
        tabulate(
            [
                {"metric": metric_name} | vars(bootstrap_mean(samples))
                for metric_name, samples in metric_values["default"].items()
            ],
            "keys",
        )
    )
    rows = []
    for variant, variant_values in metric_values.items():
        row = {"variant": variant}
        for metric in ("numbering_f1", "dice", "assd_mm"):
            row[metric] = np.mean(variant_values[metric])
            row[f"p, {metric}"] = compare_paired(
                metric_values["default"][metric], variant_values[metric]
            ).p_value
        rows.append(row)
    print(tabulate(rows, "keys", floatfmt=".3g"))
    paired_scores = (
        metric_values[variant]["numbering_f1"] for variant in ("direct numbering", "type, then number")
    )
    print("Type, then number, against direct numbering:", compare_paired(*paired_scores))


if __name__ == "__main__":
    parts = {"real": run_real, "simulated": run_simulated}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, default=PRETRAINED_DIRECTORY / "cbct-teeth")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for part in [arguments.only] if arguments.only else parts:
        parts[part](CbctTeethModel.load(arguments.model), arguments.data)
