import json
import shutil
import threading
from copy import replace

import dagster as dg
import duckdb
import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from dentpipe.dashboard.app import create_app
from dentpipe.defs.instance import open_instance
from dentpipe.monitoring import reporting, webhook
from dentpipe.monitoring.cohort import list_open_problems
from dentpipe.storage.scans import list_all_scans, put_record
from dentpipe.warehouse.build import build_warehouse


@pytest.fixture
def receiver(monkeypatch):
    """A webhook server that records request bodies and responds with `receiver.status`."""

    @Request.application
    def handle_request(request):
        server.received.append(request.json)
        return Response(status=server.status)

    server = make_server("127.0.0.1", 0, handle_request)
    server.received, server.status = [], 200
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv(webhook.URL_VARIABLE, f"http://127.0.0.1:{server.port}/zzsecret")
    yield server
    server.shutdown()


def list_check_problems(home, check):
    return [problem for problem in list_open_problems(home) if problem.check == check]


def post_form(path, **form):
    return create_app().test_client().post(path, data=form, headers={"Origin": "http://localhost"})


def get_check_evaluation(home, check):
    with open_instance(home) as instance:
        key = dg.AssetCheckKey(dg.AssetKey("cohort_health"), check)
        return instance.get_latest_asset_check_evaluation_record(key).evaluation


def add_batch(home, day, noise):
    """Add eight patients, each with a copy of problem X-ray's results and no finding."""
    template = next(
        scan
        for scan in list_all_scans(home)
        if scan.record.modality == "xray" and "quality" in str(scan.entries)
    )
    for scan_index in range(8):
        name = f"{day}-{scan_index}"
        directory = home.patients_directory / f"p-{name}" / name
        shutil.copytree(
            template.directory, directory, ignore=shutil.ignore_patterns("*.npz", "*.png", "labels*")
        )
        record_fields = {"content_hash": name, "patient": f"p-{name}", "site": "east", "cohort": "east"}
        put_record(
            home,
            replace(template.record, **record_fields, batch_started_at=f"2020-01-0{day}T00:00:00.000+00:00"),
        )
        for path in directory.glob("*/result.json"):
            summary = json.loads(path.read_text()) | {"scan": name, "findings": []}
            path.write_text(json.dumps(summary | {"measures": {"noise": noise + scan_index / 1000}}))


def test_drift_check_lists_patients_and_passes_after_reference_reset(processed_home, cli, receiver, query):
    for day, noise in ((1, 0.01), (2, 0.011), (3, 0.03)):
        add_batch(processed_home, day, noise)
    assert cli("run").code == 0
    check_evaluation = get_check_evaluation(processed_home, "drift")
    assert (check_evaluation.passed, check_evaluation.severity) == (False, dg.AssetCheckSeverity.ERROR)
    (row,) = check_evaluation.metadata["details"].records
    assert row.data["patients"].split() == [f"p-3-{scan_index}" for scan_index in range(8)]
    assert row.data["problem"] == "A batch of 8 X-rays differs from the reference in: noise."
    assert get_check_evaluation(processed_home, "backlog_age").passed
    (webhook_payload,) = receiver.received
    assert webhook_payload["counts"]["drift"] == 1 and "drift in east" in webhook_payload["text"]

    ((batch,),) = query(processed_home, "select batch_id from drift where drifted")
    assert post_form("/drift", batch=batch).status_code == 303
    assert "once the warehouse" in create_app().test_client().get("/drift").text
    assert cli("run").code == 0
    assert get_check_evaluation(processed_home, "drift").passed
    assert len(receiver.received) == 1


def test_dismissed_problem_reopens_when_cause_changes(processed_home, cli):
    assert not get_check_evaluation(processed_home, "quarantine_rate").passed and cli("checks").code == 1
    (problem,) = list_check_problems(processed_home, "quarantine_rate")
    assert problem.message == "2 of 6 scans are in quarantine: 33%, over 10%."
    warehouse_inode = processed_home.warehouse_path.stat().st_ino
    post_form("/", problem=problem.id)
    assert cli("run").code == 0
    assert get_check_evaluation(processed_home, "quarantine_rate").passed
    assert processed_home.warehouse_path.stat().st_ino == warehouse_inode and not reporting.is_report_pending(
        processed_home
    )
    with duckdb.connect(processed_home.warehouse_path) as connection:
        connection.execute(
            "insert into quarantine select * replace ('new' as quarantine_id) from quarantine limit 1"
        )
    assert len(list_check_problems(processed_home, "quarantine_rate")) == 1


@pytest.mark.parametrize(
    ("check", "change", "patients"),
    [
        ("backlog_age", "scans set state = 'new'", 0),
        ("backlog_age", "scans set state = 'stale', arrived_at = now() - interval 2 day", 0),
        ("backlog_age", "scans set state = 'new', arrived_at = now() - interval 2 day", 3),
        ("backlog_age", "scans set state = 'failed', error = 'boom' where kind = 'cbct'", 2),
        ("accuracy", "scores set value = 0.9", 0),
        ("accuracy", "scores set value = 0.1", 1),
        ("accuracy", "scores set value = 0.1, seen = true", 0),
    ],
)
def test_checks_list_affected_patients(processed_home, check, change, patients):
    with duckdb.connect(processed_home.warehouse_path) as connection:
        connection.execute(f"update {change}")
    assert (
        len(
            {
                patient
                for problem in list_check_problems(processed_home, check)
                for patient in problem.patients
            }
        )
        == patients
    )


def test_failed_webhook_is_retried_and_url_is_not_logged(processed_home, cli, receiver, monkeypatch):
    receiver.status = 500
    result = cli("run")
    assert result.code == 0 and "returned HTTP 500" in result.err and "zzsecret" not in result.err
    assert not reporting.is_report_pending(processed_home)
    receiver.status, retry_time = 200, webhook.time.time() + webhook.RETRY_DELAY_SECONDS
    monkeypatch.setattr(webhook.time, "time", lambda: retry_time)
    assert cli("run").code == cli("run").code == 0
    assert len(receiver.received) == 2 and receiver.received[0] == receiver.received[1]


def test_settings_override_thresholds_and_demote_rule_to_note(processed_home):
    for path in processed_home.patients_directory.glob("*/*/quality-*/result.json"):
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"findings": [{"rule": "blur", "message": ""}]})
        )
    settings_toml = 'quarantine_rate = 0.5\nnotes = ["blur"]\n[accuracy.cbct-teeth]\ndice = 1\n'
    (processed_home.root / "checks.toml").write_text(settings_toml)
    build_warehouse(processed_home)
    assert {problem.check for problem in list_open_problems(processed_home)} == {"accuracy"}
    assert (
        "cbct-teeth version 1 has a mean dice" in list_check_problems(processed_home, "accuracy")[0].message
    )


def test_invalid_settings_are_reported_by_key(processed_home, cli):
    for settings_toml, expected in [
        ("quarantine_rate = 10", "`quarantine_rate` in checks.toml: Input should be less than or equal to 1"),
        ("quarantine = 0.1", "`quarantine` in checks.toml: unknown setting"),
        ('notes = ["blurry"]', "field_of_view"),
        ("accuracy.caries.dice = 0.5", "caries.caries_dice"),
        ("notes = [", "Cannot parse checks.toml"),
    ]:
        (processed_home.root / "checks.toml").write_text(settings_toml)
        result = cli("checks")
        assert result.code == 1 and expected in result.err
