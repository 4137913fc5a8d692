import shutil
import time

import dagster as dg
import pytest

from dentpipe.defs.constants import PARTITION_TAG
from dentpipe.defs.ingestion import decision, inbox, jobs, sensor, workers
from dentpipe.defs.ingestion.sensor import inbox_sensor
from dentpipe.defs.instance import open_instance
from dentpipe.defs.resources import build_resources
from dentpipe.registry.registry import Registry


@pytest.fixture
def instance(processed_home):
    with open_instance(processed_home) as instance:
        yield instance


@pytest.fixture
def resources(processed_home):
    return build_resources(processed_home)


@pytest.fixture
def requests_run(instance, resources):
    def evaluate_sensor(cursor=None):
        with dg.build_sensor_context(instance=instance, resources=resources, cursor=cursor) as context:
            return not isinstance(inbox_sensor(context), dg.SkipReason)

    return evaluate_sensor


def test_sensor_skips_until_champion_changes(processed_home, requests_run):
    assert not requests_run()
    Registry(processed_home).client.set_registered_model_alias("caries", "champion", "2")
    assert requests_run()


def test_recently_modified_file_is_deferred(
    processed_home, write_new_xray, instance, resources, requests_run
):
    write_new_xray(processed_home.inbox_directory / "south" / "scan.png")
    patient_count = len(list(processed_home.patients_directory.iterdir()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "DEBOUNCE_SECONDS", 3600)
        patch.setattr(jobs, "_wait_for_debounce", lambda home: None)  # As if modified during the wait.
        jobs.catch_up_job.execute_in_process(instance=instance, resources=resources)
    assert len(list(processed_home.patients_directory.iterdir())) == patient_count
    assert requests_run()


def test_run_waits_for_debounce_and_ingests_file(
    processed_home, write_new_xray, instance, resources, requests_run, query, monkeypatch
):
    monkeypatch.setattr(jobs, "DEBOUNCE_SECONDS", 3)
    write_new_xray(processed_home.inbox_directory / "south" / "scan.png")
    jobs.catch_up_job.execute_in_process(instance=instance, resources=resources)
    assert query(processed_home, "select state from scans where cohort = 'south'") == [("done",)]
    assert not requests_run()


def test_invalid_manifest_fails_once_until_it_changes(
    processed_home, write_new_xray, instance, resources, requests_run, monkeypatch
):
    monkeypatch.setattr(jobs, "DEBOUNCE_SECONDS", 0)
    monkeypatch.setattr(decision, "RETRY_DELAY_SECONDS", 0)
    manifest = write_new_xray(processed_home.inbox_directory / "south" / "scan.png").with_name("manifest.csv")
    manifest.write_text("file,date\nscan.png,01/02/2024\n")
    with pytest.raises(dg.Failure, match="Cohort south was not ingested"):
        jobs.catch_up_job.execute_in_process(instance=instance, resources=resources)
    assert not requests_run()
    manifest.write_text("file,date\nscan.png,2024-02-01\n")
    assert requests_run()


def test_backoff_delays_store_load_but_not_inbox_check(processed_home, write_new_xray, requests_run):
    backoff_cursor = str(time.time() + decision.MAX_IDLE_BACKOFF_SECONDS)
    processed_home.warehouse_path.unlink()
    assert not requests_run(backoff_cursor)
    assert requests_run(str(time.time()))
    assert requests_run(str(time.time() + 3600))  # As if the clock is set back.
    write_new_xray(processed_home.inbox_directory / "south" / "scan.png")
    assert requests_run(backoff_cursor)


def test_root_manifest_creation_change_and_deletion_are_detected(
    processed_home, write_new_xray, instance, resources, requests_run, query, monkeypatch
):
    def ingest_and_get_month():
        assert requests_run()
        jobs.catch_up_job.execute_in_process(instance=instance, resources=resources)
        assert not requests_run()
        return query(processed_home, "select month from scans where cohort = 'south'")[0][0]

    monkeypatch.setattr(jobs, "DEBOUNCE_SECONDS", 0)
    write_new_xray(processed_home.inbox_directory / "south" / "scan.png")
    assert ingest_and_get_month() is None
    manifest = processed_home.inbox_directory / "Manifest.csv"
    manifest.write_text("file,date\nsouth/scan.png,2024-02-01\n")
    assert str(ingest_and_get_month()).startswith("2024-02")
    assert not inbox.has_unassigned_files(processed_home)
    manifest.write_text("file,date\nsouth/scan.png,2024-03-01\n")
    assert list(inbox.list_changed_cohorts(processed_home)) == ["south"]
    manifest.unlink()
    assert list(inbox.list_changed_cohorts(processed_home)) == ["south"]


def test_sensor_fails_orphaned_run_after_start_timeout(instance, requests_run, monkeypatch):
    run = instance.add_run(dg.DagsterRun(job_name="catch_up", status=dg.DagsterRunStatus.STARTED))
    assert not requests_run() and not instance.get_run_by_id(run.run_id).is_finished
    monkeypatch.setattr(decision, "RUN_START_TIMEOUT_SECONDS", 0)
    requests_run()
    assert instance.get_run_by_id(run.run_id).is_failure


def test_sensor_queues_pending_patients_for_workers(processed_home, instance, resources, monkeypatch):
    monkeypatch.setattr(sensor, "has_workers", lambda instance: True)
    for directory in processed_home.patients_directory.glob("*/*/caries_masks-*"):
        shutil.rmtree(directory)

    def list_requested_patients():
        with dg.build_sensor_context(instance=instance, resources=resources) as context:
            return [request.partition_key for request in inbox_sensor(context) if request.partition_key]

    first_patient, second_patient = list_requested_patients()
    tags = workers.WORKER_TAGS | {PARTITION_TAG: first_patient}
    run = instance.add_run(dg.DagsterRun("process_patient", tags=tags, status=dg.DagsterRunStatus.STARTED))
    instance.report_engine_event("started", run)
    assert list_requested_patients() == [second_patient]
    monkeypatch.setattr(workers, "EVENT_TIMEOUT_SECONDS", 0)
    assert list_requested_patients() == [second_patient]
    assert instance.get_run_by_id(run.run_id).is_failure
    monkeypatch.setattr(workers, "WORKER_RETRY_DELAY_SECONDS", 0)
    assert list_requested_patients() == [first_patient, second_patient]
