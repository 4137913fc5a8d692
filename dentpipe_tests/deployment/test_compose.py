"""The services of compose.yaml: PostgreSQL, Redis, MLflow, two workers, a trainer and the proxy."""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import requests

from dentpipe.pipeline.status import load_store_status
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import remove_directory
from dentpipe.storage.home import Home
from dentpipe.warehouse.build import is_warehouse_stale
from dentpipe_tests.deployment.stack import LOGIN, PATH, SRV, ComposeStack, load_services, wait_until
from dentpipe_tests.isolation import require_namespaces
from dentpipe_tests.snapshots import assert_same_snapshot, snapshot_results

pytestmark = pytest.mark.deployment

HOME = Home(SRV / "home")
DAGSTER, MLFLOW, DASHBOARD = (f"https://localhost:{port}" for port in (8443, 8444, 8445))


def test_only_the_proxy_publishes_ports_and_no_password_has_a_default():
    assert [name for name, service in load_services().items() if "ports" in service] == ["proxy"]
    assert all("healthcheck" in service for service in load_services().values())
    with pytest.raises(KeyError, match="DENTPIPE_SECRET"):
        load_services({"DENTPIPE_INBOX": "/inbox"})


@pytest.fixture(scope="module")
def stack(simulated_cohort, tmp_path_factory):
    require_namespaces()
    if not all(shutil.which(program, path=PATH) for program in ("postgres", "redis-server", "caddy", "wget")):
        pytest.skip("needs postgresql, redis-server, caddy and wget")
    with ExitStack() as exit_stack:
        stack = ComposeStack(tmp_path_factory.mktemp("stack"), exit_stack)
        shutil.copytree(simulated_cohort, SRV / "inbox" / "north")
        stack.start_all()
        wait_until(lambda: HOME.warehouse_path.exists() and is_idle(), "the first results")
        yield stack


@pytest.fixture
def session(stack):
    with requests.Session() as session:
        session.auth, session.trust_env = LOGIN, False
        session.verify = str(next(stack.directory.rglob("authorities/local/root.crt")))
        yield session


def is_idle():
    store_status = load_store_status(HOME, read_champions(HOME))
    return not (
        store_status.list_pending_patients() or is_warehouse_stale(HOME, store_status) or HOME.is_locked()
    )


def assert_same_results(embedded_home):
    wait_until(is_idle, "the backlog to empty")
    assert_same_snapshot(HOME, embedded_home, scans=len(snapshot_results(embedded_home)))


def remove_results(step, count):
    """Give the workers a backlog whose expected results are known."""
    directories = sorted(filter(Path.is_dir, HOME.patients_directory.glob(f"*/*/{step}-*")))
    for directory in directories[:count]:
        remove_directory(directory)


def get_run_pids(stack, job):
    events = stack.query(
        f"select event from event_logs join runs using (run_id) where pipeline_name = '{job}'"
    )
    return set(map(int, re.findall(r"process for run \(pid: (\d+)", events)))


def wait_for_busy_worker(stack):
    """Wait until a worker holds a patient lock, and return its name."""
    worker_names_by_pid = {
        process.pid: name for name, process in stack.processes.items() if name.startswith("worker")
    }
    child_names_by_pid = {
        child.pid: name
        for pid, name in worker_names_by_pid.items()
        for child in psutil.Process(pid).children()
    }

    def find_lock_holder():
        lock_inodes = {f":{path.stat().st_ino} " for path in HOME.root.glob("locks/patient-*")}
        lock_lines = [
            line
            for line in Path("/proc/locks").read_text().splitlines()
            if any(inode in line for inode in lock_inodes)
        ]
        return next(
            (name for pid, name in child_names_by_pid.items() for line in lock_lines if f" {pid} " in line),
            None,
        )

    return wait_until(find_lock_holder, "a run", interval=0.1)


def test_two_workers_give_the_same_results_as_an_embedded_home(stack, first_run):
    assert_same_results(first_run[0])
    assert len(get_run_pids(stack, "process_patient")) == 2
    assert not (HOME.root / "dagster").exists() and not (HOME.root / "mlflow").exists()


def test_each_health_check_passes(stack):
    for service in stack.services.keys() - {"trainer"}:
        stack.check_health(service)


def test_proxy_requires_a_login_and_rejects_other_origins(session):
    expected_pages = {
        f"{DAGSTER}/graphql?query={{assetNodes{{id}}}}": "tooth_predictions",
        f"{MLFLOW}/api/2.0/mlflow/registered-models/search": "xray-teeth",
        DASHBOARD: "north",
    }
    for page, expected_content in expected_pages.items():
        assert expected_content in session.get(page, headers={"Origin": page[: len(DAGSTER)]}).text
        assert session.get(page, auth=lambda request: request).status_code == 401
        assert session.get(page, auth=(LOGIN[0], "wrong password")).status_code == 401
        assert session.get(page, headers={"Origin": "https://elsewhere.example"}).status_code == 403


def test_asset_checks_have_a_status_for_each_patient(session):
    query = """{assetNodeOrError(assetKey: {path: ["quality"]}) {... on AssetNode {assetChecksOrError {
        ... on AssetChecks {checks {partitionStatuses {
            ... on AssetCheckDefaultPartitionStatuses {succeededPartitions failedPartitions}}}}}}}}"""
    asset_node = session.post(f"{DAGSTER}/graphql", json={"query": query}).json()["data"]["assetNodeOrError"]
    partition_statuses = [
        check["partitionStatuses"].values() for check in asset_node["assetChecksOrError"]["checks"]
    ]
    assessed_patients = {path.parents[1].name for path in HOME.patients_directory.glob("*/*/quality-*")}
    assert assessed_patients and len(partition_statuses) == 5
    assert all(
        assessed_patients <= {*passed_partitions, *failed_partitions}
        for passed_partitions, failed_partitions in partition_statuses
    )


def test_recovers_from_an_outage_of_redis_postgres_or_mlflow(stack, first_run):
    failed_launch = "select 1 from runs where status = 'FAILURE' and start_time is null"
    for service in ("redis", "postgres", "mlflow"):
        if service == "postgres":  # in the middle of a run
            remove_results("caries_masks", 2)
            wait_for_busy_worker(stack)
            stack.kill(service)
        else:
            stack.kill(service)
            remove_results("caries_masks", 2)
        if service == "redis":
            wait_until(lambda: stack.query(failed_launch), "a launch to fail")
        else:
            stderr = stack.execute("worker", "dentpipe", "run", exit_code=1)
            assert "operation failed" in stderr and "Traceback" not in stderr
        stack.start(service)
        assert_same_results(first_run[0])


def test_run_of_a_killed_worker_is_retried_and_closed(stack, first_run):
    remove_results("tooth_predictions", 2)
    stack.kill(wait_for_busy_worker(stack))
    assert_same_results(first_run[0])
    running_runs_sql = "select 1 from runs where status = 'STARTED'"
    wait_until(lambda: not stack.query(running_runs_sql), "its run to be closed")


def test_training_runs_on_the_trainer_queue(stack, session):
    config = {"ops": {"models__caries": {"config": {"cohorts": [], "steps": 1}}}}
    execution_params = {
        "repositoryLocationName": "dentpipe",
        "repositoryName": "__repository__",
        "jobName": "train_caries",
    }
    launch_mutation = """mutation($run: ExecutionParams!) {
        launchRun(executionParams: $run) {__typename ... on LaunchRunSuccess {run {id}}}}"""
    request = {
        "query": launch_mutation,
        "variables": {"run": {"selector": execution_params, "runConfigData": config}},
    }
    run = session.post(f"{DAGSTER}/graphql", json=request).json()["data"]["launchRun"]["run"]["id"]
    has_ended = f"select 1 from runs where run_id = '{run}' and end_time is not null"
    wait_until(lambda: stack.query(has_ended), "the training")
    (trainer_process,) = psutil.Process(stack.processes["trainer"].pid).children()
    assert get_run_pids(stack, "train_caries") == {trainer_process.pid}


def test_forget_erases_the_patient_from_postgres(stack):
    def dump_database():
        return stack.execute("code", "pg_dump", "--host=postgres", "--username=dentpipe", "dagster")

    patient = min(HOME.patients_directory.glob("*/*/caries_masks-*")).parents[1].name
    assert patient in dump_database() and "zzcanary" not in dump_database()
    assert json.loads(stack.execute("worker", "dentpipe", "forget", patient, "--json"))["scans"]
    assert patient not in dump_database()
