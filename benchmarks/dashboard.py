"""Page load times with a large warehouse: python benchmarks/dashboard.py HOME [--patients N]

HOME is a small processed home, such as the demo's. In a copy, its scans' records and results are repeated as
further patients in 50 cohorts at five sites, and dbt builds the warehouse. Times run from the request until
Chromium has drawn every figure. `first` has an empty browser cache. A CBCT scan's 3D view is drawn only
when it is scrolled to, and is not timed.
"""

import argparse
import json
import os
import shutil
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright
from tabulate import tabulate
from waitress import create_server

from dentpipe.dashboard.app import create_app
from dentpipe.dashboard.render import PAGES
from dentpipe.pipeline.status import ScanState, load_store_status
from dentpipe.storage.champions import read_champions
from dentpipe.storage.home import Home
from dentpipe.warehouse.build import build_warehouse

COHORTS, SITES = 50, 5


def replicate_scans(home: Home, patient_count: int) -> list[str]:
    """Add `patient_count` copies of the scans. Return the page path of one original of each modality."""
    statuses = [
        status
        for status in load_store_status(home, read_champions(home)).scans
        if status.state == ScanState.DONE
    ]
    summaries = [
        {result.name: result.read_summary() for result in status.results.values()} for status in statuses
    ]
    rng = np.random.default_rng(0)
    for index in range(patient_count):
        source_index, cohort = rng.integers(len(statuses)), index * COHORTS // patient_count
        timestamp = (datetime.now(UTC) - timedelta(days=COHORTS - cohort)).isoformat(timespec="milliseconds")
        scan, patient = f"{index:032x}", f"p-{index:012x}"
        record = statuses[source_index].scan.record.to_dict() | {"content_hash": scan, "patient": patient}
        record |= {"cohort": f"cohort-{cohort}", "site": f"site-{cohort % SITES}"}
        json_files = {"scan.json": record | {"arrived_at": timestamp, "delivered_at": timestamp}}
        if labels := statuses[source_index].scan.label_record:
            json_files["labels.json"] = labels.to_dict()
        for name, summary in summaries[source_index].items():
            json_files[f"{name}/result.json"] = summary | {"scan": scan, "computed_at": timestamp}
        for name, value in json_files.items():
            path = home.patients_directory / patient / scan / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(value))
    records = {status.scan.record.modality: status.scan.record for status in statuses}
    return [f"/patients/{record.patient}?scan={record.content_hash}" for record in records.values()]


def get_cpu_seconds() -> float:
    return sum(
        sum(process.cpu_times()[:2]) for process in [psutil.Process(), *psutil.Process().children(True)]
    )


def time_pages(paths: list[str]) -> list[dict[str, object]]:
    server = create_server(create_app(), listen="127.0.0.1:0")
    threading.Thread(target=server.run, daemon=True).start()
    rows = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for path in paths:
            tab, row = browser.new_page(), {"page": path[:40]}
            for visit_name in ("first", "again"):
                wall_start, cpu_start, server_start = (
                    time.perf_counter(),
                    get_cpu_seconds(),
                    time.process_time(),
                )
                assert tab.goto(f"http://127.0.0.1:{server.effective_port}{path}").status == 200
                tab.wait_for_function("() => !document.querySelector('.figure:not(.drawn)')", polling=50)
                row[f"{visit_name}, s"] = time.perf_counter() - wall_start
                row[f"{visit_name}, CPU s"] = get_cpu_seconds() - cpu_start
            rows.append(row | {"again, server CPU s": time.process_time() - server_start})
            tab.close()
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("home", type=Path)
    parser.add_argument("--patients", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["DENTPIPE_HOME"] = str(shutil.copytree(arguments.home, Path(temp_directory, "home")))
        patient_pages = replicate_scans(Home.open(), arguments.patients)
        started = time.process_time()
        assert build_warehouse(Home.open()).success
        print(f"The warehouse took {time.process_time() - started:.0f} CPU seconds to build.")
        pages = [page.path for page in PAGES.values()] + ["/accuracy?cohort=cohort-1", *patient_pages]
        print(tabulate(time_pages(pages), headers="keys", floatfmt=".2f"))
