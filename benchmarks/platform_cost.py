"""The platform's overhead by number of patients: python benchmarks/platform_cost.py DATA [PATIENTS...]

One simulated X-ray is processed for real, and the home is seeded with copies of its results under other
names. In Dagster each copy gets a partition and a copy of the original's run, with its materializations and
check results, but without the preview images and the run's other events.

A backlog is made of the real panoramics in DATA/caries, cropped by one more column each time so that they
are new. It is timed until the marts and cohort checks are rebuilt: from the start of `dentpipe run`, or under
a running `dentpipe up` from when the files reach the inbox. The warm inference time on the same pixels,
without I/O, is subtracted. A page is timed in Chromium, on its first visit after a backlog.
"""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import dagster as dg
from playwright.sync_api import Page, sync_playwright
from tabulate import tabulate

from dentpipe.defs.constants import PARTITION_TAG, PATIENT_PARTITIONS_NAME
from dentpipe.defs.ingestion.sensor import inbox_sensor
from dentpipe.defs.instance import get_dagster_home, open_instance
from dentpipe.defs.resources import HomeResource
from dentpipe.imaging.read import read_scan
from dentpipe.imaging.write import write_png
from dentpipe.prediction import Predictor
from dentpipe.simulation.patient import simulate_patient
from dentpipe.storage.files import list_entries
from dentpipe.storage.home import Home

BACKLOG_SIZE = 40
SUCCESS = dg.DagsterRunStatus.SUCCESS
DENTPIPE = [sys.executable, "-m", "dentpipe"]
HISTORY_TABLES = {
    "runs.db": {"runs": "true", "run_tags": "true"},
    "event_log.db": {
        "event_logs": "dagster_event_type like 'ASSET_MATERIALIZATION%'",
        "asset_check_executions": "true",
    },
}
"""The rows of the original's run that are copied."""
JOB = "/locations/dentpipe/jobs/process_patient"
PAGES = {
    "asset graph": ("/locations/dentpipe/asset-groups/patients", "AssetGraphLiveQuery", "caries_masks"),
    "a partition": ("/assets/caries_masks?view=partitions&partition={}", "PartitionHealthQuery", "lesions"),
    "the patients' checks": ("/assets/quality?view=checks", "AssetChecksQuery", "Succeeded"),
    "the job's partitions": (f"{JOB}/partitions", "PartitionHealthQuery", "Total partitions"),
    "the job's runs": (f"{JOB}/runs", "RunsFeedRootQuery", "partition: "),
}
"""Each page's path, a query that it must send, and a text that it must show."""

Timings = dict[str, float]


def time_call(action: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def time_command(*arguments: object) -> float:
    return time_call(
        lambda: subprocess.run([*DENTPIPE, *map(str, arguments)], check=True, capture_output=True)
    )


def copy_patient(home: Home, original: Path, count: int) -> list[str]:
    json_templates = {path.relative_to(original): path.read_text() for path in original.rglob("*.json")}
    patients = [f"p-{secrets.token_hex(6)}" for _ in range(count)]
    for patient in patients:
        copy_directory = home.patients_directory / patient / secrets.token_hex(16)
        shutil.copytree(
            original, copy_directory, copy_function=os.link, ignore=shutil.ignore_patterns("*.json")
        )
        for name, text in json_templates.items():
            (copy_directory / name).write_text(
                text.replace(original.name, copy_directory.name).replace(original.parent.name, patient)
            )
    return patients


def copy_history(home: Home, instance: dg.DagsterInstance, original: str, patients: list[str]) -> None:
    (run,) = instance.get_run_ids(dg.RunsFilter(tags={PARTITION_TAG: original}))
    instance.add_dynamic_partitions(PATIENT_PARTITIONS_NAME, patients)
    patient_run_ids = {patient: str(uuid.uuid4()) for patient in patients}
    for database_file, tables in HISTORY_TABLES.items():
        with closing(sqlite3.connect(get_dagster_home(home) / database_file)) as database, database:
            for table, where_clause in tables.items():
                cursor = database.execute(f"select * from {table} where run_id = ? and {where_clause}", [run])
                rows = re.sub(r"base64,[\w+/=]+", "", json.dumps([[None, *row[1:]] for row in cursor]))
                insert_sql = f"insert into {table} values ({', '.join('?' * len(cursor.description))})"
                for patient, run_id in patient_run_ids.items():
                    database.executemany(
                        insert_sql, json.loads(rows.replace(run, run_id).replace(original, patient))
                    )


class Backlog:
    def __init__(self, data: Path) -> None:
        paths = sorted((data / "caries/panoramics/images").iterdir())[:BACKLOG_SIZE]
        self.scans, self.batch_count, predictor = list(map(read_scan, paths)), 0, Predictor()
        predictor.predict(self.scans[0])
        self.model_seconds = time_call(lambda: list(map(predictor.predict, self.scans))) / BACKLOG_SIZE

    def write_batch(self, parent: Path) -> Path:
        self.batch_count += 1
        (directory := parent / f"batch-{self.batch_count}").mkdir()
        for index, scan in enumerate(self.scans):
            write_png(scan.pixels[:, self.batch_count :], directory / f"{index}.png")
        return directory

    def measure_overhead(
        self, instance: dg.DagsterInstance, mode: str, action: Callable[[], object]
    ) -> Timings:
        start_time, elapsed_seconds = datetime.now(UTC), time_call(action)
        runs_filter = dg.RunsFilter(job_name="process_patient", statuses=[SUCCESS], updated_after=start_time)
        end_times = sorted(record.end_time for record in instance.get_run_records(runs_filter))
        assert len(end_times) == BACKLOG_SIZE
        return {
            f"{mode}: a backlog of {BACKLOG_SIZE}, per patient": elapsed_seconds / BACKLOG_SIZE
            - self.model_seconds,
            f"{mode}: each further patient": (end_times[-1] - end_times[0]) / (BACKLOG_SIZE - 1)
            - self.model_seconds,
        }


@contextmanager
def start_services() -> Iterator[str]:
    """Run `dentpipe up`, and yield the URL of its Dagster UI."""
    port_options = ["--dagster-port=0", "--mlflow-port=0"]
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*DENTPIPE, "up", "--json", *port_options], **pipe_options) as up_process:
        try:
            yield next(re.search(r"http[^\"]+", line)[0] for line in up_process.stdout if '"dagster"' in line)
        finally:
            up_process.send_signal(signal.SIGINT)


def count_catch_up_runs(instance: dg.DagsterInstance) -> int:
    return instance.get_runs_count(dg.RunsFilter(job_name="catch_up", statuses=[SUCCESS]))


def get_last_tick_time(instance: dg.DagsterInstance) -> float:
    sensor_data = [instigator_state.instigator_data for instigator_state in instance.all_instigator_state()]
    return max((sensor.last_tick_timestamp or 0 for sensor in sensor_data), default=0)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.25)


def measure_services(home: Home, instance: dg.DagsterInstance, backlog: Backlog, tab: Page) -> Timings:
    initial_run_count, start_time = count_catch_up_runs(instance), time.time()
    batch, known_patients = backlog.write_batch(home.root.parent), set(list_entries(home.patients_directory))

    def copy_to_inbox_and_wait() -> None:
        shutil.copytree(batch, home.inbox_directory / batch.name)
        wait_until(lambda: count_catch_up_runs(instance) > initial_run_count)

    with start_services() as dagster_url:
        wait_until(lambda: get_last_tick_time(instance) > start_time)
        timings = backlog.measure_overhead(instance, "up", copy_to_inbox_and_wait)
        patient = min(set(list_entries(home.patients_directory)) - known_patients)
        time_page(tab, f"{dagster_url}/jobs", "SingleJobQuery", "process_patient")  # Caches the UI's scripts.
        for name, (path, query, expected_text) in PAGES.items():
            timings[f"Dagster UI: {name}"] = time_page(
                tab, dagster_url + path.format(patient), query, expected_text
            )
    return timings


def time_page(tab: Page, url: str, query: str, text: str) -> float:
    """Return the seconds until `text` is shown and every GraphQL request has a response."""
    requests, start_time = [], time.perf_counter()
    tab.on("request", listener := lambda request: requests.append(request))
    with tab.expect_response(lambda response: response.url.endswith(query)):
        tab.goto(url)
    tab.get_by_text(text).first.wait_for()
    tab.remove_listener("request", listener)
    for request in requests:
        if "graphql" in request.url and (response := request.response()):
            assert "errors" not in response.json()
    elapsed_seconds = time.perf_counter() - start_time
    tab.goto("about:blank")
    return elapsed_seconds


def time_sensor_tick(home: Home, instance: dg.DagsterInstance) -> float:
    resources = {"home": HomeResource(root=str(home.root))}

    def run_tick() -> None:
        """Without a cursor, the sensor rescans everything."""
        with dg.build_sensor_context(instance=instance, resources=resources) as context:
            inbox_sensor(context)

    run_tick()  # Imports its libraries.
    return time_call(run_tick)


def measure_sizes(directory: Path, sizes: list[int], backlog: Backlog, tab: Page) -> Iterator[Timings]:
    os.environ["DENTPIPE_HOME"] = str(directory / "home")
    with socket.create_server(
        ("127.0.0.1", 0)
    ) as probe_socket:  # One port throughout, as the checks link to it.
        os.environ["DENTPIPE_DASHBOARD_PORT"] = str(probe_socket.getsockname()[1])
    home, pixels = Home.open(), simulate_patient(0).render_panoramic().scan.pixels
    (source_directory := directory / "source_directory").mkdir()
    write_png(pixels, source_directory / "first.png")
    time_command("run", source_directory, "--cohort=benchmark")
    (original_directory,) = home.patients_directory.glob("*/*")
    for index, cohort_size in enumerate(sizes, 1):
        with open_instance(home) as instance:
            copied_patients = copy_patient(
                home,
                original_directory,
                cohort_size - len(list_entries(home.patients_directory)) - 2 * BACKLOG_SIZE,
            )
            copy_history(home, instance, original_directory.parent.name, copied_patients)
            run = partial(time_command, "run", backlog.write_batch(directory), "--cohort=real")
            timings = {"the models, per patient": backlog.model_seconds} | backlog.measure_overhead(
                instance, "run", run
            )
            timings |= measure_services(home, instance, backlog, tab)
            timings["the sensor's tick"] = time_sensor_tick(home, instance)
        known_patients = set(list_entries(home.patients_directory))
        timings |= {
            "--help": time_command("--help"),
            "status": time_command("status"),
            "run, nothing to do": time_command("run"),
        }
        write_png(pixels[:, index:], source_directory / f"{index}.png")
        timings["run, one new X-ray"] = time_command("run", source_directory, "--cohort=benchmark")
        (new_patient,) = set(list_entries(home.patients_directory)) - known_patients
        timings |= {
            "report": time_command("report", "--out", directory / "report.html"),
            "export --format csv": time_command("export", "--format=csv", "--out", directory / "export"),
            "forget": time_command("forget", new_patient),
        }
        print(cohort_size, json.dumps(timings), file=sys.stderr)
        yield timings


if __name__ == "__main__":
    backlog, sizes = Backlog(Path(sys.argv[1])), sorted(map(int, sys.argv[2:])) or [100, 1_000, 10_000]
    with tempfile.TemporaryDirectory() as temp_directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        (tab := browser.new_page()).set_default_timeout(120_000)
        columns = list(measure_sizes(Path(temp_directory), sizes, backlog, tab))
    table = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print(tabulate(table, ["Seconds", *(f"{size:,} patients" for size in sizes)], "github", floatfmt=".2f"))
