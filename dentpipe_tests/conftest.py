import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from PIL import Image

from dentpipe import warehouse
from dentpipe.cli.main import main
from dentpipe.storage.home import Home
from dentpipe_tests.tiers import NO_SAMPLE_DATA_REASON

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]

for variable in ("DENTPIPE_HOME", "DENTPIPE_INBOX", "MLFLOW_TRACKING_URI"):
    os.environ.pop(variable, None)
os.environ["OMP_NUM_THREADS"] = "1"  # Each xdist worker gets one core.

OFFLINE_MAIN_SCRIPT = """
import sys

def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("NETWORK", event, arguments, file=sys.__stderr__)
        raise ConnectionRefusedError

sys.addaudithook(block_network)
from dentpipe.cli.main import main
main()
"""


@pytest.fixture(scope="session")
def shared_data():
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(NO_SAMPLE_DATA_REASON)
    return directory


@pytest.fixture(scope="session")
def models():
    return ROOT / "models"


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, so that the libraries are imported only once."""

    def run_command(*arguments):
        stdout_buffer, stderr_buffer = io.StringIO(), io.StringIO()
        with (
            pytest.MonkeyPatch.context() as patch,
            redirect_stdout(stdout_buffer),
            redirect_stderr(stderr_buffer),
        ):
            patch.setattr(sys, "argv", ["dentpipe", *map(str, arguments)])
            with pytest.raises(SystemExit) as exc_info:
                main()
        return CommandResult(exc_info.value.code or 0, stdout_buffer.getvalue(), stderr_buffer.getvalue())

    return run_command


@pytest.fixture(scope="session")
def session_directory(tmp_path_factory):
    """A temporary directory that all xdist workers share, so that expensive fixtures are built once."""
    directory = tmp_path_factory.getbasetemp()
    return directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory


@pytest.fixture(scope="session")
def simulated_cohort(cli, session_directory):
    """Two patients with a CBCT scan and an X-ray each, one of them labelled, and two unusable files."""
    directory = session_directory / "zzcanary-simulated"
    with FileLock(session_directory / "simulated_cohort.lock"):
        if not (directory / "zzcanary-noise.png").exists():
            assert cli("simulate", directory, "--patients", 2, "--labelled", 1).code == 0
            xray = (directory / "images" / "xray-001.png").read_bytes()
            (directory / "zzcanary-cut.png").write_bytes(xray[:9000])
            noise = np.random.default_rng(0).integers(0, 255, (500, 900), dtype=np.uint8)
            Image.fromarray(noise).save(directory / "zzcanary-noise.png")
    return directory


@pytest.fixture
def xray_cohort(simulated_cohort, tmp_path):
    """A cohort of one labelled training X-ray, whose results are also in `first_run`."""
    ignore_filter = shutil.ignore_patterns("cbct-*", "xray-002*", "zzcanary*")
    directory = shutil.copytree(simulated_cohort, tmp_path / "xray-cohort", ignore=ignore_filter)
    (directory / "manifest.csv").write_text("file,split\nimages,train\n")
    return directory


@pytest.fixture(scope="session")
def first_run(simulated_cohort, session_directory):
    """The home after a first `dentpipe run`, and the command's result. Tests must not modify it."""
    home_root, result_path = session_directory / "a user's home", session_directory / "first_run.json"
    # MLflow disables its telemetry if it sees these variables, which would hide a network access.
    environment = {name: os.environ[name] for name in os.environ.keys() - {"CI", "PYTEST_CURRENT_TEST"}}
    environment["DENTPIPE_HOME"] = str(home_root)
    command = [sys.executable, "-c", OFFLINE_MAIN_SCRIPT, "run", simulated_cohort, "--cohort=north", "--json"]
    with FileLock(session_directory / "first_run.lock"):
        if not result_path.exists():
            process = subprocess.run(
                command, env=environment, cwd=simulated_cohort, capture_output=True, text=True
            )
            result_path.write_text(json.dumps([process.returncode, process.stdout, process.stderr]))
    result = CommandResult(*json.loads(result_path.read_text()))
    assert result.code == 0, result.out + result.err
    return Home(home_root), result


@pytest.fixture
def processed_home(first_run, tmp_path, monkeypatch):
    """A modifiable copy of the `first_run` home, set as DENTPIPE_HOME."""
    home_root = shutil.copytree(first_run[0].root, tmp_path / "copied home")
    monkeypatch.setenv("DENTPIPE_HOME", str(home_root))
    yield Home.open()
    shutil.rmtree(home_root)


@pytest.fixture(scope="session")
def query():
    def fetch_rows(home, sql):
        with warehouse.connect(home) as connection:
            return connection.sql(sql).fetchall()

    return fetch_rows


@pytest.fixture
def write_new_xray(simulated_cohort):
    """Writes an X-ray with a new content hash: a simulated one without its first `columns`."""

    def write_xray(path, columns=1):
        path.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(simulated_cohort / "images" / "xray-002.png") as image:
            image.crop((columns, 0, *image.size)).save(path)
        return path

    return write_xray


@pytest.fixture
def page():
    """A Chromium tab."""
    from playwright.sync_api import expect, sync_playwright

    chromium_path = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path, args=["--disable-gpu"])
        tab = browser.new_page()
        tab.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield tab
        browser.close()
