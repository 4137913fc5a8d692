"""The sensitivity of the quality checks to injected faults, and their false positive rate.

    python benchmarks/checks.py xray|cbct [--patients N]    simulated scans, clean and with faults
    python benchmarks/checks.py real DATA                   real scans, and drift between hospitals
    python benchmarks/checks.py references DATA             rewrites the pretrained models' inputs.json

Blur and truncation are applied to the scan before inference; swaps and merges are applied to the prediction.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from tabulate import tabulate

from dentpipe.errors import UnusableScanError
from dentpipe.evaluation.teeth import match_radiograph, match_volume
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.resample import blur_volume, crop_volume
from dentpipe.imaging.volume import Volume
from dentpipe.prediction import Predictor, run_task
from dentpipe.quality.assessment import Assessment
from dentpipe.quality.drift import MIN_BATCH_SIZE, collect_measure_values, compute_drift
from dentpipe.quality.findings import QualityFinding
from dentpipe.quality.image import measure_cbct, measure_xray
from dentpipe.quality.input_ranges import (
    check_input_range,
    read_input_ranges,
    write_input_ranges,
)
from dentpipe.resources import PRETRAINED_DIRECTORY
from dentpipe.simulation.patient import simulate_patient
from dentpipe.tasks.base import StepInputs
from dentpipe.tasks.registry import list_tasks
from dentpipe.tasks.spec import Modality
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.teeth.fdi import PERMANENT_ARCH
from recipes.xray_datasets import CROPS, DC1000, NUMBERING, Split, list_images

PREDICTOR = Predictor()
FIRST_SEED = 70_000
"""No model was trained, and no threshold was tuned, on the seeds from this one."""
BLUR_SIGMA_MM = (1.0, 1.5)


def get_scan_tasks(scan):
    return list_tasks(Modality.CBCT if isinstance(scan, Volume) else Modality.XRAY)


def run_tasks(scan) -> StepInputs:
    step_outputs = StepInputs(scan)
    for task in get_scan_tasks(scan):
        run_task(task, PREDICTOR.load_model(task.name), step_outputs)
    return step_outputs


def assess_outputs(outputs: StepInputs, teeth=None) -> Assessment:
    """Run every check. `teeth` replaces the predicted teeth."""
    inputs, tasks = StepInputs(outputs.scan), get_scan_tasks(outputs.scan)
    inputs.update(outputs | ({TEETH_STEP: teeth} if teeth else {}))
    assessments = [task.check(inputs) for task in tasks if task.check]
    measures = {name: value for assessment in assessments for name, value in assessment.measures.items()}
    findings = [finding for assessment in assessments for finding in assessment.findings]
    for task in tasks:
        findings += check_input_range(measures, task.name, read_input_ranges(task.pretrained[0]))
    return Assessment(measures, findings)


def assess_scan(scan) -> Assessment:
    try:
        return assess_outputs(run_tasks(scan))
    except UnusableScanError as error:
        return Assessment({}, [QualityFinding("quarantine", error.reason)])


def get_failed_rules(assessment):
    return {finding.rule for finding in assessment.findings if finding.failed}


def blur_scan(scan, rng):
    sigma = rng.uniform(*BLUR_SIGMA_MM) / scan.spacing[0]
    if isinstance(scan, Volume):
        return Volume(blur_volume(scan.voxels.astype(np.float32), sigma).astype(np.int16), scan.affine)
    return replace(scan, pixels=cv2.GaussianBlur(scan.pixels, (0, 0), sigma))


def truncate_scan(scan, labels, rng):
    """Crop away at least the root half of one jaw's teeth. Axis 0 is vertical in both modalities."""
    jaw_rows, other_rows = (
        np.nonzero(np.isin(labels, arch))[0] for arch in rng.permutation(list(PERMANENT_ARCH.values()))
    )
    cut_index = round(
        np.median(jaw_rows) + rng.uniform(0, 0.4) * (np.median(other_rows) - np.median(jaw_rows))
    )
    rows = (
        slice(cut_index, len(labels)) if np.median(jaw_rows) < np.median(other_rows) else slice(0, cut_index)
    )
    if isinstance(scan, Volume):
        return crop_volume(scan, (rows, slice(0, None), slice(0, None)))
    return replace(scan, pixels=scan.pixels[rows])


def relabel_teeth(teeth, rng, *, merge):
    """Swap the numbers of two adjacent teeth, or with `merge` give both the same label."""
    teeth_by_label = {tooth.label: tooth for tooth in teeth.teeth}
    adjacent_pairs = [
        pair
        for arch in PERMANENT_ARCH.values()
        for pair in pairwise(arch)
        if set(pair) <= set(teeth_by_label)
    ]
    first_label, second_label = rng.permutation(adjacent_pairs[rng.integers(len(adjacent_pairs))]).tolist()
    lookup_table = np.arange(256, dtype=np.uint8)
    lookup_table[[first_label, second_label]] = first_label if merge else second_label, first_label
    first_tooth, second_tooth = teeth_by_label.pop(first_label), teeth_by_label.pop(second_label)
    if not merge:
        changed_teeth = [
            replace(first_tooth, label=second_label, fdi=second_label),
            replace(second_tooth, label=first_label, fdi=first_label),
        ]
    elif hasattr(first_tooth, "box"):
        boxes = np.array([first_tooth.box, second_tooth.box])
        changed_teeth = [replace(first_tooth, box=(*boxes.min(0)[:2], *boxes.max(0)[2:]))]
    else:
        changed_teeth = [first_tooth]
    mask = teeth.mask
    mask = Volume(lookup_table[mask.voxels], mask.affine) if isinstance(mask, Volume) else lookup_table[mask]
    return replace(teeth, mask=mask, teeth=[*teeth_by_label.values(), *changed_teeth])


def list_drifted_measures(batch, reference):
    batch, reference = (
        collect_measure_values([assessment.measures for assessment in assessment_group])
        for assessment_group in (batch, reference)
    )
    return [drift_result.measure for drift_result in compute_drift(batch, reference) if drift_result.drifted]


def print_report(results):
    rows = []
    for name, assessments in results.items():
        failed_rule_sets = [rules for rules in map(get_failed_rules, assessments) if rules]
        rule_counts = Counter(rule for rules in failed_rule_sets for rule in rules)
        rows.append((name, len(assessments), len(failed_rule_sets), dict(rule_counts.most_common())))
    print(tabulate(rows, headers=("scans", "count", "flagged", "by rule")))


def run_simulated(modality, patient_count):
    """Each batch of MIN_BATCH_SIZE patients has its own scanner."""
    results = defaultdict(list)
    for index in range(patient_count):
        seed = FIRST_SEED + index
        patient = simulate_patient(seed, scanner=FIRST_SEED + index // MIN_BATCH_SIZE)
        scan, labels = patient.scan, patient.labels.voxels
        if modality == "xray":
            panoramic = patient.render_panoramic()
            scan, labels = panoramic.scan, panoramic.teeth
        rng = np.random.default_rng(seed)
        step_outputs = run_tasks(scan)
        teeth = step_outputs[TEETH_STEP]
        results["clean"].append(assess_outputs(step_outputs, teeth))
        if get_failed_rules(results["clean"][-1]):  # The scan is clean, but the model may still be wrong.
            matches = (
                match_volume(teeth, patient.labels) if modality == "cbct" else match_radiograph(teeth, labels)
            )
            messages = [finding.message for finding in results["clean"][-1].findings if finding.failed]
            errors = [(match.truth, match.predicted) for match in matches if match.truth != match.predicted]
            print(f"Clean patient {seed}: {messages} Errors (true, predicted): {errors}")
        if len(teeth.teeth) > 16:
            results["swapped"].append(assess_outputs(step_outputs, relabel_teeth(teeth, rng, merge=False)))
            results["merged"].append(assess_outputs(step_outputs, relabel_teeth(teeth, rng, merge=True)))
        if index % 2 or modality == "xray":
            results["blurred"].append(assess_scan(blur_scan(scan, rng)))
        if not index % 2 or modality == "xray":
            results["truncated"].append(assess_scan(truncate_scan(scan, labels, rng)))
    print_report(results)
    if modality == "cbct":  # The simulator's panoramics do not depend on the scanner.
        batches = [
            results["clean"][start_index : start_index + MIN_BATCH_SIZE]
            for start_index in range(0, patient_count, MIN_BATCH_SIZE)
        ]
        for batch_index, batch in enumerate(batches):
            for reference_index, reference in enumerate(batches[:batch_index]):
                print(
                    f"Scanner {batch_index} against {reference_index} drifts in:",
                    list_drifted_measures(batch, reference),
                )


def list_paths(data, source, split):
    return [image.path for image in list_images(data, source, split)]


def run_real(data):
    """The X-rays are the models' test splits."""
    paths_by_dataset = {
        "UFBA-425": list_paths(data, NUMBERING, Split.TEST),
        "DC1000": list_paths(data, DC1000, Split.TEST),
        "crops": list_paths(data, CROPS, Split.TEST)[::2],
    }
    results = {
        name: [assess_scan(read_scan(path)) for path in paths] for name, paths in paths_by_dataset.items()
    }
    print_report(results)
    print("DC1000 against UFBA-425 drifts in:", list_drifted_measures(results["DC1000"], results["UFBA-425"]))
    for name, scan_assessments in results.items():
        permutations = (np.random.default_rng(seed).permutation(scan_assessments) for seed in range(1000))
        print(
            name,
            sum(bool(list_drifted_measures(*np.array_split(permutation, 2))) for permutation in permutations),
            "of 1000 random halves drift",
        )
    for name in ("icat", "braces.nii.gz"):
        print(name, assess_scan(read_scan(data / "cbct" / name)))


def measure_scan(scan):
    if isinstance(scan, Radiograph):
        return measure_xray(scan, PREDICTOR.load_model("xray-teeth").predict_teeth(scan))
    return measure_cbct(scan, run_tasks(scan)[TEETH_STEP])


def write_pretrained_ranges(data):
    """Measure a sample of each pretrained model's real training scans, and 24 simulated patients."""
    paths = list_paths(data, DC1000, Split.TRAIN) + list_paths(data, CROPS, Split.TRAIN)[::10]
    caries_measures = [measure_scan(read_scan(path)) for path in paths]
    xrays = [measure_scan(read_scan(path)) for path in list_paths(data, NUMBERING, Split.TRAIN)[::4]]
    cbct_measures = [measure_scan(read_scan(data / "cbct" / name)) for name in ("icat", "braces.nii.gz")]
    for seed in range(24):
        patient = simulate_patient(seed, scanner=seed)
        xrays.append(measure_scan(patient.render_panoramic().scan))
        cbct_measures.append(measure_scan(patient.scan))
    write_input_ranges(PRETRAINED_DIRECTORY / "caries", caries_measures)
    write_input_ranges(PRETRAINED_DIRECTORY / "xray-teeth", xrays + caries_measures)
    write_input_ranges(PRETRAINED_DIRECTORY / "cbct-teeth", cbct_measures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("xray", "cbct", "real", "references"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--patients", type=int, default=24)
    arguments = parser.parse_args()
    if arguments.mode in ("xray", "cbct"):
        run_simulated(arguments.mode, arguments.patients)
    else:
        {"real": run_real, "references": write_pretrained_ranges}[arguments.mode](arguments.data)
