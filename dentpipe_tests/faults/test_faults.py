"""After each fault, an embedded home ends with the results of an uninterrupted run."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from dentpipe.pipeline import runner
from dentpipe.pipeline.status import MAX_ATTEMPTS
from dentpipe.storage.home import Home
from dentpipe.storage.scans import PIXELS_FILENAME
from dentpipe_tests.faults.kills import PHASES
from dentpipe_tests.isolation import mount_file_system
from dentpipe_tests.snapshots import assert_same_snapshot, snapshot_home

pytestmark = pytest.mark.deployment

ROOT = Path(__file__).parents[2]
KILLED = -signal.SIGKILL
SITECUSTOMIZE = """
import os, signal, sys, time

def kill_on_scan_read(event, arguments):
    if event == "open" and str(arguments[0]).endswith(os.environ["TRIGGER_PATH"]):
        with open(os.environ["READER_LOG"], "a") as log:
            print(os.getpid(), file=log)
        kill_parent = os.environ["KILL_TARGET"] == "run" and "dentpipe.pipeline.retries" in sys.orig_argv
        os.kill(os.getppid() if kill_parent else os.getpid(), signal.SIGKILL)
        time.sleep(600)

sys.addaudithook(kill_on_scan_read)
"""


def test_sigkill_in_every_phase_changes_no_result(xray_cohort, first_run):
    command = [
        sys.executable,
        "-m",
        "dentpipe_tests.faults.kills",
        xray_cohort,
        first_run[0].root,
        "--kills=1",
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == dict.fromkeys(PHASES, 1)


def test_concurrent_runs_on_a_new_home_process_a_scan_once(xray_cohort, first_run, tmp_path, monkeypatch):
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "home"))
    command = [sys.executable, "-m", "dentpipe", "run", xray_cohort, "--cohort=north", "--json"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    reports = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted((report["processed"], report["up_to_date"]) for report in reports) == [(0, 1), (1, 0)]
    assert_same_snapshot(Home.locate(), first_run[0], scans=1)


@pytest.fixture
def crashing_run(processed_home, tmp_path):
    """Runs `dentpipe run` with one stale X-ray, and kills `target` ("reader" or "run") when it is read.

    Returns the exit code, and the ids of all processes that have read the scan.
    """
    result_directory = next(processed_home.patients_directory.glob("*/*/caries_masks-*"))
    shutil.rmtree(result_directory)
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]),
        "TRIGGER_PATH": f"{result_directory.parent.name}/{PIXELS_FILENAME}",
        "READER_LOG": tmp_path / "readers",
    }

    def run_and_kill(target):
        result = subprocess.run(
            [sys.executable, "-m", "dentpipe", "run"], env=environment | {"KILL_TARGET": target}
        )
        return result.returncode, list(map(int, (tmp_path / "readers").read_text().split()))

    return run_and_kill


def test_crashing_scan_kills_one_run_and_then_exhausts_its_retries(crashing_run, cli):
    results = [crashing_run("reader") for _ in range(MAX_ATTEMPTS + 1)]
    assert [(exit_code, len(pids)) for exit_code, pids in results] == [(KILLED, 1), (1, 2), (1, 3), (1, 3)]
    assert "memory" in cli("status").out


def test_external_kills_do_not_exhaust_retries(crashing_run, processed_home, first_run, cli):
    for _ in range(MAX_ATTEMPTS + 1):
        exit_code, reader_pids = crashing_run("run")
        assert exit_code == KILLED
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(reader_pids[-1]).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "The subprocess is still running after its parent was killed."
            time.sleep(0.1)
    assert cli("run").code == 0
    assert_same_snapshot(processed_home, first_run[0], scans=len(snapshot_home(first_run[0])))


@pytest.fixture
def small_disk(tmp_path):
    (mount_point := tmp_path / "small").mkdir()
    with mount_file_system("tmpfs", mount_point, "--types=tmpfs", "--options=size=300m"):
        yield mount_point


def test_full_disk_is_reported_and_does_not_exhaust_retries(
    small_disk, xray_cohort, first_run, cli, monkeypatch
):
    monkeypatch.setenv("DENTPIPE_HOME", str(small_disk / "home"))
    command, filler_path = ("run", xray_cohort, "--cohort=north"), small_disk / "filler"

    def fill_disk(free_bytes):
        with suppress(OSError):
            filler_path.write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))

    def assert_disk_full_error():
        result = cli(*command)
        assert result.code == 1 and "The disk is full" in result.err
        filler_path.unlink()

    for free_bytes in (0, 2**20, 33 * 2**20):  # The last runs out while the models are registered.
        fill_disk(free_bytes)
        assert_disk_full_error()
    with monkeypatch.context() as patch:
        compute_results = runner.compute_results
        patch.setattr(runner, "compute_results", lambda *args: (fill_disk(8192), compute_results(*args)))
        for _ in range(MAX_ATTEMPTS):
            assert_disk_full_error()
    assert cli(*command).code == 0
    assert_same_snapshot(Home.locate(), first_run[0], scans=1)
