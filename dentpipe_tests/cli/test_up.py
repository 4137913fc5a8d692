import json
import signal
import socket
import subprocess
import sys
import time

import psutil
import requests

EPHEMERAL_PORTS = ["--dagster-port=0", "--mlflow-port=0", "--dashboard-port=0"]


def test_port_in_use_prints_error(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "home"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        result = cli("up", *EPHEMERAL_PORTS, "--mlflow-port", port)
    assert result.code == 1
    assert f"Port {port} cannot be used: address already in use" in result.err
    assert "--mlflow-port" in result.err


def test_up_processes_inbox_concurrently_with_run_and_stops_on_sigint(
    processed_home, write_new_xray, cli, query, page, tmp_path
):
    write_new_xray(processed_home.inbox_directory / "south" / "zzcanary.png")
    command = [sys.executable, "-m", "dentpipe", "up", "--json", *EPHEMERAL_PORTS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            urls = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
            assert "already running" in cli("up", *EPHEMERAL_PORTS).err
            run_result = cli("run", write_new_xray(tmp_path / "beside.png", 2), "--cohort", "west", "--json")
            assert (run_result.code, run_result.json["intake"]["taken"]) == (0, 1)
            deadline = time.monotonic() + 300
            while not (rows := query(processed_home, "select patient_id from teeth where cohort = 'south'")):
                assert time.monotonic() < deadline, "the scan was not processed"
                time.sleep(2)

            assert query(processed_home, "select state from scans where cohort = 'west'") == [("done",)]
            assert "south" in requests.get(urls["dashboard"]).text
            registered_models = requests.get(
                f"{urls['mlflow']}/api/2.0/mlflow/registered-models/search"
            ).json()
            assert len(registered_models["registered_models"]) == 3
            gateway_response = requests.get(f"{urls['mlflow']}/api/3.0/mlflow/gateway/endpoints/list")
            assert "disabled" in gateway_response.text
            page.goto(f"{urls['dagster']}/assets/caries_masks?view=partitions&partition={rows[0][0]}")
            page.get_by_text("Show Markdown").first.click()
            width_script = "async image => (await image.decode(), image.naturalWidth)"
            assert page.get_by_alt_text("overview").evaluate(width_script) > 300
            ((rejected_patient,),) = query(
                processed_home, "select patient_id from scans where state = 'quarantined'"
            )
            page.goto(f"{urls['dagster']}/assets/cohort_health?view=checks&checkDetail=quarantine_rate")
            page.get_by_role("cell", name=rejected_patient, exact=True).wait_for()
            page.get_by_text("Failed", exact=True).nth(
                1
            ).wait_for()  # Once in the list and once in the details.
            page.goto(f"{urls['dagster']}/locations/dentpipe/jobs/process_patient/runs")
            page.get_by_text(rows[0][0]).first.wait_for()
            child_processes = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert [
        child for child in child_processes if child.is_running() and child.status() != psutil.STATUS_ZOMBIE
    ] == []
    files = [path for path in processed_home.root.rglob("*") if path.is_file()]
    assert all(
        path.is_relative_to(processed_home.vault_directory)
        for path in files
        if b"zzcanary" in path.read_bytes()
    )
