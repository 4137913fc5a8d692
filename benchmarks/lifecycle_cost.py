"""The cost of the model commands by number of patients: python benchmarks/lifecycle_cost.py [PATIENTS...]

A simulated patient is processed for real, with the panoramic at half its size. The homes are seeded with
copies of the scans, labels and results: one with X-rays, split 70/15/15, and one with CBCT scans. Copies
are hard links, so disk usage is not measured. Training is stopped after its first step. The challenger is
FCM-FRWS, whose results exist, and `prune` finds nothing to delete.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil
from platform_cost import DENTPIPE, copy_patient, time_call, time_command
from tabulate import tabulate

from dentpipe.imaging.write import write_png
from dentpipe.ingestion.schemes import write_fdi_names
from dentpipe.simulation.panoramic import SimulatedPanoramic
from dentpipe.simulation.patient import simulate_patient
from dentpipe.storage.files import list_entries, remove_directory
from dentpipe.storage.home import Home
from dentpipe.storage.scans import list_all_scans
from dentpipe.synthetic_cohort import write_toothfairy2

PATIENT_SEED = 80_001
"""The seed of a simulated patient with caries."""
SPLIT_FRACTIONS = {"train": 0.7, "validation": 0.15, "test": 0.15}
PERMISSIVE_GATE = ("--min-patients=2", "--margin=1", "--max-slowdown=100")

Measurements = dict[str, str]


def format_duration(*arguments: object) -> str:
    return f"{time_command(*arguments):.1f} s"


def measure_time_and_memory(*arguments: object, until: Callable[[], bool] = lambda: False) -> str:
    """Time a command and sample its resident memory. Kill it when `until` returns True."""
    rss_samples = []

    def run_and_sample() -> None:
        command_line = [*DENTPIPE, *map(str, arguments)]
        with psutil.Popen(command_line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not until():
                rss_samples.append(process.memory_info().rss)
                time.sleep(0.05)
            if process.returncode is None:
                process.kill()
            elif process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command_line)

    return f"{time_call(run_and_sample):.1f} s, {max(rss_samples) / 1e9:.2f} GB"


def measure_first_step(home: Home, model: str) -> Measurements:
    """With `--steps=1`, the first checkpoint marks the end of the step."""
    measurement = measure_time_and_memory(
        "train", model, "--steps=1", until=lambda: any(home.training_directory.glob("*/final/*"))
    )
    remove_directory(home.training_directory)
    return {f"train {model}, to the first step": measurement}


def activate_home(root: Path) -> Home:
    os.environ["DENTPIPE_HOME"] = str(root)
    return Home.open()


def write_xrays(source_directory: Path, panoramic: SimulatedPanoramic) -> None:
    """A different crop of the panoramic for each split."""
    arrays_by_directory = {
        "images": panoramic.scan.pixels,
        "teeth": panoramic.teeth,
        "masks": panoramic.caries,
    }
    for name, pixels in arrays_by_directory.items():
        (source_directory / name).mkdir(parents=True)
        for offset, split in enumerate(SPLIT_FRACTIONS):
            write_png(pixels[::2, offset::2], source_directory / name / f"{split}.png")
    (source_directory / "manifest.csv").write_text(
        "file,split\n" + "".join(f"images/{split_name}.png,{split_name}\n" for split_name in SPLIT_FRACTIONS)
    )
    write_fdi_names(source_directory)


def measure_xray_commands(home: Home) -> Measurements:
    return {
        **measure_first_step(home, "caries"),
        **measure_first_step(home, "xray-teeth"),
        "evaluate a challenger of caries, with the warehouse": measure_time_and_memory(
            "evaluate", "caries", 2
        ),
        "evaluate the champion of xray-teeth": measure_time_and_memory("evaluate", "xray-teeth"),
        "promote": format_duration("promote", "caries", 2, "--by=benchmark", *PERMISSIVE_GATE),
        "rollback, with the warehouse": format_duration("rollback", "caries", "--by=benchmark"),
        "models": format_duration("models"),
        "prune": format_duration("prune"),
    }


def measure_sizes(directory: Path, sizes: list[int]) -> list[Measurements]:
    patient = simulate_patient(PATIENT_SEED)
    write_toothfairy2(directory / "volumes", [patient], labelled_count=1)
    (directory / "volumes" / "manifest.csv").write_text("file,split\nToothFairy2P_001_0000,train")
    cbct_home = activate_home(directory / "cbct")
    time_command("run", directory / "volumes", "--cohort=benchmark")
    (volume,) = list_all_scans(cbct_home)

    write_xrays(directory / "xrays", patient.render_panoramic())
    xray = activate_home(directory / "xray")
    time_command("run", directory / "xrays", "--cohort=benchmark")
    time_command("evaluate", "caries", 2)
    source_directories = {scan.record.split: scan.directory for scan in list_all_scans(xray)}

    columns = []
    for cohort_size in sizes:
        split_counts = Counter(scan.record.split for scan in list_all_scans(xray))
        for split, fraction in SPLIT_FRACTIONS.items():
            copy_patient(xray, source_directories[split], round(fraction * cohort_size) - split_counts[split])
        copy_patient(
            cbct_home, volume.directory, cohort_size - len(list_entries(cbct_home.patients_directory))
        )
        columns.append(
            measure_first_step(activate_home(cbct_home.root), "cbct-teeth")
            | measure_xray_commands(activate_home(xray.root))
        )
        print(cohort_size, json.dumps(columns[-1]), file=sys.stderr)
    return columns


if __name__ == "__main__":
    sizes = sorted(map(int, sys.argv[1:])) or [100, 1_000, 10_000]
    with tempfile.TemporaryDirectory() as temp_directory:
        columns = measure_sizes(Path(temp_directory), sizes)
    table = [[name, *(column[name] for column in columns)] for name in columns[0]]
    headers = ["Time, peak memory", *(f"{size:,} patients" for size in sizes)]
    print(tabulate(table, headers, "github"))
