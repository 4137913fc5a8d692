"""Inference speed against baselines: python benchmarks/speed.py DATA [PART...]

DATA contains cbct/ and caries/. The CBCT baseline needs:
pip install --no-deps dynamic-network-architectures einops
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from medpy.metric import binary
from skfuzzy import cmeans
from tabulate import tabulate

from dentpipe.defs.constants import PATIENT_PARTITIONS_NAME
from dentpipe.defs.execution import execute_job, resolve_job
from dentpipe.defs.instance import open_instance
from dentpipe.defs.predictions.assets import patient_assets, patient_job
from dentpipe.evaluation.teeth import score_volume
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.resample import build_centered_affine, build_grid_affine, resample_volume
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_dicom_series
from dentpipe.ingestion.cohort import ingest_cohort
from dentpipe.networks import runtime
from dentpipe.prediction import Predictor
from dentpipe.registry.sync import resolve_champions
from dentpipe.simulation.patient import simulate_patient
from dentpipe.storage.files import remove_directory
from dentpipe.storage.home import Home
from dentpipe.tasks.caries.fcm import fit_fuzzy_c_means
from dentpipe.teeth.fdi import PERMANENT_NUMBERS

TILE, TILE_SPACING = np.array([128, 160, 112]), np.array([0.449, 0.312, 0.449])
ICAT_TEETH = np.array([79, 52, -74])
Row = dict[str, object]


def time_median(action: Callable[[], object], setup: Callable[[], object] = lambda: None) -> float:
    """Return the median seconds of three calls, after one warm-up call."""
    return float(np.median(timeit.repeat(action, setup, number=1, repeat=4)[1:]))


def build_row(name: str, seconds: float, baseline: float | None = None, peak_gb: float | None = None) -> Row:
    return {
        "benchmark": name,
        "s": seconds,
        "baseline, s": baseline,
        "speedup": baseline and baseline / seconds,
        "GB": peak_gb,
    }


def time_baseline_tile() -> float:
    """One tile of DentalSegmentator's nnU-Net plan, with random weights, in float32."""
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    network = PlainConvUNet(
        1, 6, (32, 64, 128, 256, 320, 320), torch.nn.Conv3d, 3, [1, 2, 2, 2, 2, (2, 2, 1)], 2, 6, 2,
        conv_bias=True, norm_op=torch.nn.InstanceNorm3d, norm_op_kwargs={"affine": True},
        nonlin=torch.nn.LeakyReLU, nonlin_kwargs={"inplace": True},
    )  # fmt: skip
    with torch.inference_mode():
        return time_median(partial(network.eval(), torch.randn(1, 1, *TILE)))


def count_tiles(scan: Volume) -> int:
    """Count the sliding-window tiles at 50% overlap. The scan's axes are z, y, x."""
    shape = (scan.voxels.shape * scan.spacing)[::-1] / TILE_SPACING
    return int((np.ceil((shape - TILE).clip(0) / (TILE / 2)) + 1).prod())


def write_series(icat: Volume, spacing: float, shape: tuple[int, int, int], directory: Path) -> Path:
    """Resample `icat` around its teeth, and write it as uncompressed DICOM."""
    affine = build_centered_affine(ICAT_TEETH, np.eye(3)[::-1] * spacing, shape)
    voxels = np.empty(shape, np.int16)
    for start_index in range(0, shape[0], 20):
        slab_affine = affine @ build_grid_affine([start_index, 0, 0], 1)
        voxels[start_index : start_index + 20] = resample_volume(
            icat, slab_affine, (20, *shape[1:]), fill=-1000
        ).voxels
    write_dicom_series(Volume(voxels, affine), directory)
    return directory


def measure_predict_command(scan: Path, output_directory: Path) -> tuple[float, float]:
    """The median seconds and the peak gigabytes of `dentpipe predict`."""
    # A child's peak memory starts at its parent's, so a small intermediate process measures it.
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [
        sys.executable,
        "-c",
        script,
        sys.executable,
        "-m",
        "dentpipe",
        "predict",
        scan,
        "--out",
        output_directory,
    ]
    run_measurements = []
    for _ in range(3):
        start_time = time.perf_counter()
        stdout = subprocess.run(command, check=True, capture_output=True).stdout
        run_measurements.append((time.perf_counter() - start_time, int(stdout.split()[-1]) / 2**20))
    return float(np.median([run[0] for run in run_measurements])), max(run[1] for run in run_measurements)


def time_warm_prediction(predictor: Predictor, scan: Path, output_directory: Path) -> float:
    """Time reading, inference and writing, with the models loaded."""
    return time_median(lambda: predictor.predict(read_scan(scan), output_directory))


def time_patient_run(scan: Path, root: Path) -> float:
    """Time ingestion and the patient's Dagster run, with the models loaded."""
    home = Home.open(root)
    resolve_champions(home)
    job = resolve_job(home, patient_job, patient_assets)

    def reset_home() -> None:
        for directory in (home.patients_directory, home.vault_directory):
            remove_directory(directory)
        home.vault_directory.mkdir()

    def process_patient() -> None:
        (patient,) = ingest_cohort(home, scan, "benchmark").patients
        instance.add_dynamic_partitions(PATIENT_PARTITIONS_NAME, [patient])
        execute_job(job, instance, patient)

    with open_instance(home) as instance:
        return time_median(process_patient, reset_home)


def benchmark_cbct(data: Path, temp_directory: Path) -> Iterator[Row]:
    tile_seconds, predictor = time_baseline_tile(), Predictor()
    yield build_row("One tile of the baseline", tile_seconds)
    icat_directory = data / "cbct/icat"
    series = write_series(read_scan(icat_directory), 0.2, (400, 800, 800), temp_directory / "series")
    for name, path in (("800x800x400", series), ("icat", icat_directory)):
        baseline_seconds = tile_seconds * count_tiles(read_scan(path))
        elapsed_seconds, peak_rss = measure_predict_command(path, temp_directory / "out")
        yield build_row(f"{name}, whole process", elapsed_seconds, baseline_seconds, peak_rss)
        yield build_row(
            f"{name}, warm", time_warm_prediction(predictor, path, temp_directory / "warm"), baseline_seconds
        )
        yield build_row(
            f"{name}, warm, as a patient", time_patient_run(path, temp_directory / "home"), baseline_seconds
        )
        with mock.patch.object(runtime, "has_bfloat16", lambda: False):
            yield build_row(
                f"{name}, warm, float32",
                time_warm_prediction(Predictor(), path, temp_directory / "warm"),
                baseline_seconds,
            )


def benchmark_large(data: Path, temp_directory: Path) -> Iterator[Row]:
    series = write_series(read_scan(data / "cbct/icat"), 0.1, (1000, 1000, 1000), temp_directory / "large")
    elapsed_seconds, peak_rss = measure_predict_command(series, temp_directory / "out")
    yield build_row("1000x1000x1000 at 0.1 mm, whole process", elapsed_seconds, peak_gb=peak_rss)


def benchmark_xray(data: Path, temp_directory: Path) -> Iterator[Row]:
    predictor = Predictor()
    panoramic_paths = sorted((data / "caries/panoramics/images").iterdir())[:5]
    yield build_row(
        "Panoramic, warm",
        float(
            np.median(
                [
                    time_warm_prediction(predictor, panoramic_path, temp_directory / "warm")
                    for panoramic_path in panoramic_paths
                ]
            )
        ),
    )
    features = np.random.default_rng(0).random((4, 700 * 519), np.float32)
    elapsed_seconds = time_median(
        lambda: fit_fuzzy_c_means(features, 3, weighted=True, max_iterations=15, tolerance=0)
    )
    yield build_row(
        "FCM-FRWS", elapsed_seconds, time_median(lambda: cmeans(features, 3, 2, error=0, maxiter=15, seed=0))
    )


def benchmark_metrics(data: Path, temp_directory: Path) -> Iterator[Row]:
    patients = (simulate_patient(seed, missing=0) for seed in range(30_000, 30_100))
    patient = next(
        candidate
        for candidate in patients
        if set(PERMANENT_NUMBERS) <= set(np.unique(candidate.labels.voxels))
    )
    model = Predictor().load_model("cbct-teeth")
    teeth = model.predict_teeth(patient.scan, model.compute_panoramas(patient.scan))
    start_time = time.perf_counter()
    for fdi in (16, 41):  # MedPy's time depends only on the volume's size, so extrapolate from two teeth.
        masks = teeth.mask.voxels == fdi, patient.labels.voxels == fdi
        for overlap_metric in (binary.dc, binary.precision, binary.recall):
            overlap_metric(*masks)
        for distance_metric in (binary.hd, binary.hd95, binary.assd):
            distance_metric(*masks, patient.labels.spacing)
    medpy_seconds = (time.perf_counter() - start_time) * len(PERMANENT_NUMBERS) / 2
    yield build_row(
        "3D metrics of 32 teeth", time_median(lambda: score_volume(teeth, patient.labels)), medpy_seconds
    )


if __name__ == "__main__":
    parts = {
        "cbct": benchmark_cbct,
        "large": benchmark_large,
        "xray": benchmark_xray,
        "metrics": benchmark_metrics,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as temp_directory:
        for part in arguments.parts:
            for row in parts[part](arguments.data, Path(temp_directory)):
                print(row, file=sys.stderr)
                rows.append(row)
    print(f"{os.cpu_count()} cores; bfloat16: {runtime.has_bfloat16()}")
    print(tabulate(rows, "keys", floatfmt=".2f"))
