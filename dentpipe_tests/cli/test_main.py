import os
import subprocess
import sys

import pytest

from dentpipe import __version__


def test_help_imports_no_heavy_library():
    script = "import sys, dentpipe.cli.main as cli; cli.create_app(); print(*sys.modules)"
    imported_modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "typer" in imported_modules
    assert not imported_modules & {"numpy", "torch", "dagster", "mlflow", "duckdb", "pydicom"}


def test_help_truncates_no_summary_at_80_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    command_summaries = cli("--help").out.partition("Commands:")[2]
    assert "rollback" in command_summaries and "..." not in command_summaries


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run", "."], 2, "needs --cohort"),
        (["run", "--cohort", "north"], 2, "need a PATH"),
        (["run", "nowhere", "--cohort", "north"], 2, "does not exist"),
        (["predict", ".", "--out", "results"], 1, "No scans were found"),
        (["report", "--out", "report.html"], 1, "no warehouse yet"),
        (["simulate", ".."], 1, "not empty"),
        (["train", "implants"], 2, "is not one of: cbct-teeth, xray-teeth, caries"),
        (["train", "xray-teeth", "--minutes", "nan"], 2, "above 0"),
        (["status"], 0, "No scans yet"),
        (["--version"], 0, f"dentpipe {__version__}"),
    ],
)
def test_command_prints_message_and_writes_nothing(cli, tmp_path, monkeypatch, arguments, code, message):
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert result.code == code
    assert message in result.out + result.err
    assert list(tmp_path.iterdir()) == []


def test_status_shows_reasons_and_source_paths_only_with_reidentify(processed_home, cli):
    status = cli("status", "--json").json
    assert status["cohorts"] == [
        {
            "cohort": "north",
            "patients": 3,
            "scans": 5,
            "labelled": 2,
            "done": 4,
            "waiting": 0,
            "failed": 0,
            "quarantined": 2,
        }
    ]
    assert [champion["version"] for champion in status["champions"]] == [1, 1, 1]
    status_output = cli("status").out
    assert all(record["reason"] in status_output for record in status["quarantine"])
    assert "zzcanary" not in status_output
    reidentified_text = cli("status", "--reidentify").out
    assert "zzcanary-cut.png" in reidentified_text and "zzcanary-noise.png" in reidentified_text


def test_invalid_task_entry_point_prints_error_without_traceback(tmp_path):
    (metadata_directory := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[dentpipe.tasks]\nplugin = json:MISSING\n")
    command = [sys.executable, "-m", "dentpipe", "status"]
    environment = os.environ | {"DENTPIPE_HOME": str(tmp_path / "home")}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("Error: Cannot import the task 'json:MISSING'")
