import json
import os
import subprocess
import sys

import pytest

from dentpipe.resources import compute_weights_hash
from dentpipe.storage.home import Home
from dentpipe_tests.snapshots import assert_same_snapshot

pytestmark = pytest.mark.deployment


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_wheel_from_a_git_url_runs_outside_the_checkout(models, xray_cohort, first_run, tmp_path):
    """The dependencies come from the test environment, so that the test needs no network."""
    repository_directory, install_directory = tmp_path / "repository.git", tmp_path / "site-packages"
    git_command = (
        "git",
        f"--git-dir={repository_directory}",
        f"--work-tree={models.parent}",
        "-c",
        "commit.gpgsign=false",
    )
    run_command(*git_command, "init")
    run_command(*git_command, "add", "--all", cwd=models.parent)
    run_command(
        *git_command, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--message=Test"
    )
    pip_command, offline_options = (
        (sys.executable, "-m", "pip"),
        ("--no-deps", "--no-index", "--no-cache-dir"),
    )
    repository_url = f"git+{repository_directory.as_uri()}"
    run_command(*pip_command, "wheel", *offline_options, "--no-build-isolation", repository_url, cwd=tmp_path)
    run_command(
        *pip_command,
        "install",
        *offline_options,
        f"--target={install_directory}",
        *tmp_path.glob("dentpipe-*.whl"),
    )

    home, dentpipe_executable = Home(tmp_path / "home"), install_directory / "bin" / "dentpipe"
    subprocess_options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(install_directory), "DENTPIPE_HOME": str(home.root)},
    }
    script = "from dentpipe.resources import PRETRAINED_DIRECTORY as d; print(d, end='')"
    installed_models = tmp_path / run_command(sys.executable, "-c", script, **subprocess_options)
    assert installed_models.is_relative_to(install_directory)
    for directory in (path.parent for path in models.glob("*/config.json")):
        assert compute_weights_hash(installed_models / directory.name) == compute_weights_hash(directory)
    assert not list(installed_models.rglob("*.py"))

    report = json.loads(
        run_command(dentpipe_executable, "run", xray_cohort, "--cohort=north", "--json", **subprocess_options)
    )
    assert report["processed"] == 1
    assert_same_snapshot(home, first_run[0], scans=1)
    run_command(dentpipe_executable, "report", "--out=report.html", **subprocess_options)
    assert "north" in (tmp_path / "report.html").read_text()
