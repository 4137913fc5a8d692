"""Send SIGKILL to `run`, `train` and `promote` at random times, and check that no result changes.

    python -m dentpipe_tests.faults.kills COHORT REFERENCE_HOME --kills 100

REFERENCE_HOME has ingested COHORT without interruption, and COHORT has caries masks in its training split.
Commands are forked from this process, with the libraries imported. After each home, the script prints the
number of kills in each phase as JSON.
"""

import argparse
import importlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections import Counter
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dentpipe.cli.main import main
from dentpipe.storage.home import Home
from dentpipe_tests.snapshots import assert_same_snapshot, snapshot_home, snapshot_results


class Phase(NamedTuple):
    """A phase lasts from an access to `start_pattern` to a write to `end_pattern`, both paths in the home."""

    start_pattern: str
    end_pattern: str
    approximate_seconds: float


PHASES = {
    "ingestion": Phase("vault/scratch*", "locks/registry", 0.3),
    "setup": Phase("locks/registry", "patients/*/attempts.json", 5.0),
    "prediction": Phase("patients/*/attempts.json", "dbt/workbench/scans.jsonl", 2.0),
    "dbt build": Phase("dbt/workbench/scans.jsonl", "warehouse.duckdb", 2.0),
    "training": Phase("training/*", "training/.*", 3.0),
    "promotion": Phase("locks/registry", "models/champions.json", 0.8),
}
PRELOADED_MODULES = (
    "torch",
    "dbt.cli.main",
    "dentpipe.defs.definitions",
    "dentpipe.lifecycle.train",
    "dentpipe.pipeline.runner",
    "dentpipe.ingestion.cohort",
)
TRAIN_COMMAND = ("train", "caries", "--steps=2")


def inject_sigkill(home, phase, delay_seconds):
    """Kill this process `delay_seconds` after `phase` starts, or at its end if that is earlier."""
    timer = threading.Timer(delay_seconds, os.kill, (os.getpid(), signal.SIGKILL))

    def on_audit_event(event, arguments):
        if event in ("open", "os.mkdir", "os.rename"):
            path = str(arguments[1 if event == "os.rename" else 0]).removeprefix(f"{home.root}/")
            is_write = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if not timer.ident and fnmatch(path, phase.start_pattern):
                timer.start()
            elif timer.ident and is_write and fnmatch(path, phase.end_pattern):
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_audit_event)


def run_forked(home, arguments, setup=lambda: None):
    """Run a command in a child process. Return its exit code, standard output and standard error."""
    paths = [home.root.with_name(name) for name in ("stdout", "stderr")]
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), *(path.read_text() for path in paths)
    exit_code = os.EX_SOFTWARE
    try:
        os.environ["DENTPIPE_HOME"] = str(home.root)
        for stream, path in zip((sys.stdout, sys.stderr), paths, strict=True):
            with path.open("w") as file:
                os.dup2(file.fileno(), stream.fileno())
        sys.argv = ["dentpipe", *map(str, arguments)]
        setup()
        main()
    except SystemExit as exit_request:
        exit_code = exit_request.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(exit_code)


def run_json(home, *arguments):
    exit_code, stdout, stderr = run_forked(home, [*arguments, "--json"])
    assert exit_code == 0, stdout + stderr
    return json.loads(stdout)


class KillTrial:
    def __init__(self, cohort, reference_home, kills_per_phase, seed):
        self.run_command, self.reference_home = ("run", cohort, "--cohort=killed"), reference_home
        self.expected_results, self.expected_training = snapshot_results(reference_home), None
        self.kills_per_phase, self.rng, self.kill_counts = kills_per_phase, random.Random(seed), Counter()

    def run_all_phases(self, directory):
        home = Home(directory / "home")
        for phase in ("ingestion", "setup", "prediction", "dbt build"):
            self.kill_in_phase(home, phase, self.run_command, self.kills_per_phase)
        ingestion_report = run_json(home, *self.run_command)["intake"]
        assert_same_snapshot(
            home, self.reference_home, scans=ingestion_report["taken"] + ingestion_report["unchanged"]
        )

        if not self.expected_training:
            home_copy = Home(shutil.copytree(home.root, directory / "uninterrupted"))
            self.expected_training = run_json(home_copy, *TRAIN_COMMAND)
        self.kill_in_phase(home, "training", TRAIN_COMMAND, self.kills_per_phase)
        training_report = run_json(home, *TRAIN_COMMAND)
        assert all(training_report[key] == self.expected_training[key] for key in ("version", "weights"))

        promote_command = ("promote", "caries", training_report["version"], "--force", "--reason=kills")
        self.kill_in_phase(home, "promotion", promote_command, 1)
        run_forked(home, promote_command)  # Fails if the killed command had already moved the alias.
        assert run_json(home, "rollback", "caries")["from_version"] == training_report["version"]
        run_json(home, "run")
        expected = snapshot_home(self.reference_home)
        for scan_hash, results in snapshot_home(home).items():  # These include the challenger's results.
            assert expected[scan_hash].items() <= results.items()

    def kill_in_phase(self, home, name, command, repeat_count):
        for _ in range(repeat_count):
            kill_delay_seconds = self.rng.uniform(0, PHASES[name].approximate_seconds)
            exit_code, _, stderr = run_forked(
                home, command, partial(inject_sigkill, home, PHASES[name], kill_delay_seconds)
            )
            assert exit_code in (0, -signal.SIGKILL), stderr  # 0 if earlier attempts completed the phase.
            self.kill_counts[name] += exit_code != 0
            for scan_hash, files in snapshot_results(home).items():
                expected = self.expected_results[scan_hash]
                for path in (files.keys() & expected.keys()) - {"attempts.json"}:
                    assert files[path] == expected[path], f"{path} is corrupt after a kill during {name}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for module in PRELOADED_MODULES:
        importlib.import_module(module)
    kills_per_phase = 1 if options.kills <= len(PHASES) else 4
    trial = KillTrial(
        options.cohort.resolve(), Home(options.reference.resolve()), kills_per_phase, options.seed
    )
    while trial.kill_counts.total() < options.kills:
        with tempfile.TemporaryDirectory() as directory:
            trial.run_all_phases(Path(directory).resolve())
        print(json.dumps(trial.kill_counts), flush=True)
