"""Contract tests: what `dentpipe.defs.private_api` assumes of the pinned Dagster."""

import importlib.util
import inspect
import queue
import re
import tomllib
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.scheduler.instigation import InstigatorType, TickData, TickStatus
from dagster._core.storage import tags
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._serdes import ConfigurableClass, ConfigurableClassData

import dentpipe
from dentpipe.defs import postgres, storage
from dentpipe.defs.constants import COHORT_HEALTH, PARTITION_TAG, PATIENT_PARTITIONS, PATIENT_PARTITIONS_NAME
from dentpipe.defs.erasure import erase_partition
from dentpipe.defs.instance import open_instance
from dentpipe.defs.private_api import DAEMON_MODULE, DATA_VERSION_TAG, LOCATION_TAGS
from dentpipe.defs.private_api.purge import purge_files
from dentpipe.storage.home import Home

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::dagster.PreviewWarning")]

PACKAGE = Path(dentpipe.__file__).parent
PASSING, FAILING = "zzpassing", "zzfailing"
CHECK_KEY = dg.AssetCheckKey(dg.AssetKey("partitioned"), "is_valid")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", "")  # Restored afterwards: `open_instance` sets it.
    return Home.open(tmp_path / "home")


@pytest.fixture
def instance(home):
    """Has a run for each of two partitions, and a `cohort_health` run that names FAILING."""
    check_spec = dg.AssetCheckSpec(CHECK_KEY.name, asset="partitioned", partitions_def=PATIENT_PARTITIONS)

    @dg.asset(partitions_def=PATIENT_PARTITIONS, check_specs=[check_spec])
    def partitioned(context):
        result = dg.AssetCheckResult(passed=context.partition_key == PASSING)
        return dg.MaterializeResult(check_results=[result], data_version=dg.DataVersion("v1"))

    @dg.asset(name=COHORT_HEALTH, check_specs=[dg.AssetCheckSpec("drift", asset=COHORT_HEALTH)])
    def cohort_health():
        return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=False, description=FAILING)])

    with open_instance(home) as instance:
        instance.add_dynamic_partitions(PATIENT_PARTITIONS_NAME, [PASSING, FAILING])
        for partition in (PASSING, FAILING):
            dg.materialize([partitioned], instance=instance, partition_key=partition)
        dg.materialize([cohort_health], instance=instance)
        yield instance


def test_dagster_is_pinned_to_installed_version():
    project_metadata = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    assert f"dagster=={dg.__version__}" in project_metadata["dependencies"]


def test_private_api_is_used_in_one_package():
    pattern = re.compile(r"dagster\w*\._|dagster_postgres|\.(event_log|schedule|run)_storage\b")
    directories = {path.parent for path in PACKAGE.rglob("*.py") if pattern.search(path.read_text())}
    assert directories == {PACKAGE / "defs" / "private_api"}


@pytest.mark.parametrize(
    "path", [PACKAGE / "defs" / "dagster.yaml", PACKAGE.parent / "docker" / "dagster.yaml"]
)
def test_configured_classes_are_importable(path):
    sections = [section for section in yaml.safe_load(path.read_text()).values() if "module" in section]
    assert len(sections) >= 4
    for section in sections:
        class_data = ConfigurableClassData(
            section["module"], section["class"], "{}"
        )  # Maps legacy module names.
        module = importlib.import_module(class_data.module_name)
        assert issubclass(getattr(module, class_data.class_name), ConfigurableClass)


@pytest.mark.parametrize(
    ("subclass", "methods"),
    [
        (storage.RunStorage, "connect dispose"),
        (storage.EventLogStorage, "_connect has_table watch end_watch dispose get_asset_check_state"),
        (postgres.RunStorage, "optimize_for_webserver"),
        (postgres.ScheduleStorage, "optimize_for_webserver"),
        (postgres.EventLogStorage, "optimize_for_webserver get_asset_check_state"),
    ],
)
def test_overrides_match_dagster_signatures(subclass, methods):
    for name in methods.split():
        expected = inspect.signature(getattr(subclass.__bases__[-1], name)).parameters
        assert list(inspect.signature(getattr(subclass, name)).parameters) == list(expected), name


@pytest.mark.parametrize(
    "subclass", [postgres.RunStorage, postgres.ScheduleStorage, postgres.EventLogStorage]
)
def test_postgres_storage_connects_through_pooled_engine(subclass, monkeypatch):
    config = {"postgres_url": "postgresql+psycopg2://user@/dagster", "should_autocreate_tables": False}
    first_storage, second_storage = (subclass.from_config_value(None, config) for _ in range(2))
    assert first_storage._engine is second_storage._engine

    def raise_interrupt():
        raise InterruptedError

    monkeypatch.setattr(first_storage._engine, "connect", raise_interrupt)  # No connection is opened.
    open_connection = (
        first_storage._connect if subclass is postgres.EventLogStorage else first_storage.connect
    )
    with pytest.raises(InterruptedError), open_connection():
        pass


def test_daemon_module_is_executable():
    assert importlib.util.find_spec(f"{DAEMON_MODULE}.__main__").origin.endswith("__main__.py")


def test_tag_names_match_dagster(instance):
    assert (PARTITION_TAG, *LOCATION_TAGS) == (tags.PARTITION_NAME_TAG, tags.REPOSITORY_LABEL_TAG)
    event = instance.get_latest_materialization_event(CHECK_KEY.asset_key)
    assert event.asset_materialization.tags[DATA_VERSION_TAG] == "v1"


def test_sqlite_storage_creates_no_database_per_run(home, instance):
    assert len(instance.get_run_ids()) == 3
    assert {path.name for path in home.dagster_directory.rglob("*.db")} == {
        "runs.db",
        "event_log.db",
        "schedules.db",
    }


def test_watcher_delivers_new_events(instance):
    run, message_queue = instance.get_runs(limit=1)[0], queue.SimpleQueue()
    cursor = instance.get_records_for_run(run.run_id).cursor
    instance.watch_event_logs(run.run_id, cursor, lambda event, _: message_queue.put(event.message))
    instance.report_engine_event("new event", run)
    assert message_queue.get(timeout=60) == "new event"


def test_check_state_equals_dagster_implementation(instance):
    check_keys = [
        (CHECK_KEY, PATIENT_PARTITIONS),
        (dg.AssetCheckKey(dg.AssetKey(COHORT_HEALTH), "drift"), None),
    ]
    with partition_loading_context(dynamic_partitions_store=instance):
        actual = instance.event_log_storage.get_asset_check_state(check_keys)
        expected = SqlEventLogStorage.get_asset_check_state(instance.event_log_storage, check_keys)
    assert sum(not subset.is_empty for subset in actual[CHECK_KEY].subsets.values()) == 2
    assert {key: actual[key].subsets for key in actual} == {key: expected[key].subsets for key in expected}


def test_purge_removes_partition_from_every_file_and_keeps_others(home, instance):
    for partition in (PASSING, FAILING):
        request = dg.RunRequest(partition_key=partition)
        instigator_args = ("origin", "sensor", InstigatorType.SENSOR)
        instance.create_tick(
            TickData(
                *instigator_args,
                TickStatus.SUCCESS,
                1.0,
                run_ids=[],
                selector_id="id",
                run_requests=[request],
            )
        )
    assert (
        len(instance.get_status_by_partition(CHECK_KEY.asset_key, [PASSING, FAILING], PATIENT_PARTITIONS))
        == 2
    )
    run_ids = erase_partition(instance, FAILING)
    purge_files(home.dagster_directory, run_ids)
    assert len(run_ids) == 2
    files = [path for path in home.dagster_directory.rglob("*") if path.is_file()]
    assert [path for path in files if FAILING.encode() in path.read_bytes()] == []
    assert instance.get_materialized_partitions(CHECK_KEY.asset_key) == {PASSING}
    assert len(instance.get_ticks("origin", "id")) == 1
