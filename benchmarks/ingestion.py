"""Time and memory of ingestion by cohort size: python benchmarks/ingestion.py [COUNT...]

The X-rays are 64x32 noise, so that decoding costs nothing. Each is a patient in a manifest.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from dentpipe.imaging.write import write_png
from dentpipe.ingestion.cohort import ingest_cohort
from dentpipe.storage.home import Home


def write_cohort(source_directory: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    source_directory.mkdir()
    for index in range(count):
        write_png(rng.integers(0, 256, (32, 64), dtype=np.uint8), source_directory / f"{index}.png")
    rows = [f"{index}.png,P{index},2024-05-06" for index in range(count)]
    (source_directory / "manifest.csv").write_text("\n".join(["file,patient,date", *rows]))


def measure_ingestion(count: int) -> dict[str, float]:
    row: dict[str, float] = {"X-rays": count}
    with tempfile.TemporaryDirectory() as directory:
        home, source_directory = Home.open(Path(directory, "home")), Path(directory, "source_directory")
        write_cohort(source_directory, count)
        for name, expected in (("first", count), ("again", 0)):
            wall_time, cpu_time = time.perf_counter(), time.process_time()
            assert ingest_cohort(home, source_directory, "benchmark").ingested_count == expected
            row |= {
                f"{name}, s": time.perf_counter() - wall_time,
                f"{name}, CPU s": time.process_time() - cpu_time,
            }
    return row | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


if __name__ == "__main__":
    counts = [int(count) for count in sys.argv[1:]] or [1_000, 10_000]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print(tabulate(pool.map(measure_ingestion, counts, chunksize=1), headers="keys", floatfmt=".1f"))
