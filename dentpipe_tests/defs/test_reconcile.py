import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from dentpipe import warehouse
from dentpipe.defs.erasure import erase_patient
from dentpipe.defs.execution import execute_job, resolve_job
from dentpipe.defs.instance import open_instance
from dentpipe.defs.predictions.assets import patient_assets, patient_job
from dentpipe.defs.storage import EventLogStorage
from dentpipe.pipeline import runner
from dentpipe.pipeline.status import MAX_ATTEMPTS
from dentpipe.registry.registry import Registry
from dentpipe.storage.home import get_patient_lock_name

PATIENT_ASSETS = [
    "raw_scans",
    "panoramas",
    "labels",
    "tooth_predictions",
    "caries_masks",
    "quality",
    "scores",
]
COUNT_KEYS = ("processed", "up_to_date", "failed", "quarantined")


def get_counts(result):
    return [result.json[name] for name in COUNT_KEYS]


def get_result_mtimes(home):
    return {path: path.stat().st_mtime_ns for path in home.patients_directory.glob("*/*/*/result.json")}


def list_recomputed_steps(home, before):
    return sorted(
        path.parent.name.split("-")[0] for path, _ in get_result_mtimes(home).items() - before.items()
    )


def get_materialized_partitions(home, asset):
    with open_instance(home) as instance:
        return instance.get_materialized_partitions(dg.AssetKey(asset))


def test_first_run_processes_usable_scans_and_quarantines_others(first_run, query):
    home, result = first_run
    assert get_counts(result) == [2, 0, 0, 2]
    assert query(home, "select step from quarantine order by 1") == [("intake",), ("tooth_predictions",)]
    teeth = query(home, "select count(*) from teeth group by scan_id")
    assert len(teeth) == 4 and min(teeth) >= (16,)
    assert query(
        home, "select count(*) = (select sum(lesions) from scans) and count(*) > 0 from lesions"
    ) == [(True,)]
    scores_sql = "select model, count(distinct scan_id), bool_or(seen) from scores group by 1 order by 1"
    assert query(home, scores_sql) == [
        ("caries", 1, False),
        ("cbct-teeth", 1, False),
        ("xray-teeth", 1, False),
    ]
    assert query(home, "select min(value) > 0.7 from scores where metric = 'numbering_f1'") == [(True,)]


def test_first_run_opens_no_connection_and_keeps_identifiers_in_vault(first_run):
    home, result = first_run
    assert "NETWORK" not in result.err
    assert "zzcanary" not in result.out + result.err
    paths = list(home.root.rglob("*"))
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    leaking_paths = [path for path in paths if path.is_file() and b"zzcanary" in path.read_bytes()]
    assert leaking_paths and all(path.is_relative_to(home.vault_directory) for path in leaking_paths)


def test_materializations_have_previews_and_check_results(processed_home, query):
    patients = {patient for (patient,) in query(processed_home, "select patient_id from scans")}
    assert all(get_materialized_partitions(processed_home, asset) == patients for asset in PATIENT_ASSETS)
    ((patient,),) = query(processed_home, "select distinct patient_id from scores")
    with open_instance(processed_home) as instance:
        for asset, preview_count in (("panoramas", 2), ("tooth_predictions", 2), ("caries_masks", 1)):
            record_filter = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[patient])
            (record,) = instance.fetch_materializations(record_filter, limit=2).records
            assert record.asset_materialization.metadata["picture"].value.count("base64") == preview_count
        anatomy_check_key = dg.AssetCheckKey(dg.AssetKey("quality"), "anatomy")
        check_history = instance.event_log_storage.get_asset_check_execution_history(
            anatomy_check_key, limit=9
        )
        assert {record.partition for record in check_history} >= patients
        check_key = dg.AssetCheckKey(dg.AssetKey(["warehouse", "teeth"]), "teeth_are_numbered_once")
        assert instance.get_latest_asset_check_evaluation_record(check_key).evaluation.passed


def test_second_run_recomputes_nothing(processed_home, simulated_cohort, cli):
    initial_mtimes, warehouse_stat = get_result_mtimes(processed_home), processed_home.warehouse_path.stat()
    assert get_counts(cli("run", simulated_cohort, "--cohort", "north", "--json")) == [0, 2, 0, 2]
    assert get_result_mtimes(processed_home) == initial_mtimes
    assert processed_home.warehouse_path.stat().st_ino == warehouse_stat.st_ino


def test_new_scan_is_computed_alone_while_warehouse_is_open(
    processed_home, simulated_cohort, write_new_xray, tmp_path, cli, query
):
    patient_id = (simulated_cohort / "manifest.csv").read_text().split(",")[-1].strip()
    write_new_xray(tmp_path / "later" / "new.png")
    (tmp_path / "later" / "manifest.csv").write_text(f"file,patient\nnew.png,{patient_id}\n")
    initial_mtimes = get_result_mtimes(processed_home)
    with warehouse.connect(processed_home):
        assert get_counts(cli("run", tmp_path / "later", "--cohort", "north", "--json")) == [1, 1, 0, 2]
        assert query(processed_home, "select count(distinct scan_id) from teeth") == [(5,)]
    assert list_recomputed_steps(processed_home, initial_mtimes) == [
        "caries_masks",
        "quality",
        "tooth_predictions",
    ]


def test_champion_change_recomputes_downstream_steps_and_rollback_none(processed_home, cli, query):
    client, initial_mtimes = Registry(processed_home).client, get_result_mtimes(processed_home)
    version_sql = "select distinct model_version from scores where model = 'caries'"
    client.set_registered_model_alias("caries", "champion", "2")
    assert get_counts(cli("run", "--json")) == [2, 0, 0, 2]
    assert list_recomputed_steps(processed_home, initial_mtimes) == 2 * ["caries_masks"] + 2 * ["quality"] + [
        "scores"
    ]
    assert query(processed_home, version_sql) == [(2,)]
    client.set_registered_model_alias("caries", "champion", "1")
    assert get_counts(cli("run", "--json")) == [0, 2, 0, 2]
    assert query(processed_home, version_sql) == [(1,)]


def test_failing_scan_is_isolated_and_retried_up_to_max_attempts(
    processed_home, write_new_xray, tmp_path, cli, query
):
    for crop_width, name in enumerate(["failing", "same-patient", "other-patient"], 1):
        write_new_xray(tmp_path / "later" / f"{name}.png", crop_width)
    (tmp_path / "later" / "manifest.csv").write_text(
        "file,patient\nfailing.png,A1\nsame-patient.png,A1\nother-patient.png,B2\n"
    )
    ((width,),) = query(
        processed_home,
        "select shape[2] from scans where kind = 'xray' and state = 'done' and label_kinds = []",
    )
    attempts, compute_results = [], runner.compute_results

    def fail_for_one_scan(home, scan, *arguments):
        if scan.record.shape[1] == width - 1:
            attempts.append(scan)
            raise RuntimeError("boom")
        compute_results(home, scan, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "compute_results", fail_for_one_scan)
        result = cli("run", tmp_path / "later", "--cohort", "south", "--json")
        assert (result.code, get_counts(result)) == (1, [1, 2, 1, 2])
        scan_states = query(
            processed_home, "select state, error from scans where cohort = 'south' order by 1"
        )
        assert scan_states == [("done", None), ("done", None), ("failed", "RuntimeError: boom")]
        assert result.json["failures"][0]["patient"] not in get_materialized_partitions(
            processed_home, "tooth_predictions"
        )
        for _ in range(MAX_ATTEMPTS):
            assert cli("run").code == 1
    assert len(attempts) == MAX_ATTEMPTS
    assert "--retry" in cli("status").out
    assert get_counts(cli("run", "--retry", "--json")) == [1, 3, 0, 2]


def test_keyboard_interrupt_counts_no_attempt(processed_home, cli, monkeypatch):
    for directory in processed_home.patients_directory.glob("*/*/caries_masks-*"):
        shutil.rmtree(directory)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "compute_results", raise_interrupt)
    for _ in range(MAX_ATTEMPTS):
        assert cli("run").code == 130
    status = cli("status", "--json").json
    assert (status["backlog"], status["failures"]) == (2, [])


def test_database_error_releases_patient_lock(processed_home, monkeypatch):
    """The worker process survives the error, so a leaked lock would block every other worker."""
    patient = min(processed_home.patients_directory.iterdir()).name
    with open_instance(processed_home) as instance:
        store_event, dropped_events = EventLogStorage.store_event, []

        def fail_from_first_materialization(storage, event):
            if dropped_events or event.dagster_event_type == dg.DagsterEventType.ASSET_MATERIALIZATION:
                dropped_events.append(event)
                raise ConnectionError
            store_event(storage, event)

        monkeypatch.setattr(EventLogStorage, "store_event", fail_from_first_materialization)
        with pytest.raises(ConnectionError) as error_info:  # Its traceback keeps the unfinished op alive.
            execute_job(resolve_job(processed_home, patient_job, patient_assets), instance, patient)
    with ThreadPoolExecutor() as executor:
        assert not executor.submit(processed_home.is_locked, get_patient_lock_name(patient)).result(), (
            error_info
        )


def test_deleted_warehouse_is_rebuilt(processed_home, cli, query):
    teeth = query(processed_home, "from teeth order by all")
    processed_home.warehouse_path.unlink()
    assert get_counts(cli("run", "--json")) == [0, 2, 0, 2]
    assert query(processed_home, "from teeth order by all") == teeth


def test_failed_dbt_test_keeps_previous_warehouse(processed_home, cli, query):
    for summary in processed_home.patients_directory.glob("*/*/tooth_predictions-*/result.json"):
        summary.write_text(summary.read_text().replace('"fdi": 11', '"fdi": 19'))
    processed_home.warehouse_marker_path.unlink()
    result = cli("run")
    assert result.code == 1 and "teeth_have_fdi_numbers" in result.err
    assert query(processed_home, "select distinct fdi from teeth where fdi in (11, 19)") == [(11,)]


def test_erased_patient_appears_in_no_file_outside_vault(processed_home, query):
    with open_instance(processed_home) as instance:
        patient = instance.get_latest_materialization_event(dg.AssetKey("scores")).dagster_event.partition
    other_patients = get_materialized_partitions(processed_home, "tooth_predictions") - {patient}
    erase_patient(processed_home, patient)
    files = [path for path in processed_home.root.rglob("*") if path.is_file()]
    residual_paths = [path for path in files if patient in str(path) or patient.encode() in path.read_bytes()]
    assert [path for path in residual_paths if not path.is_relative_to(processed_home.vault_directory)] == []
    assert get_materialized_partitions(processed_home, "tooth_predictions") == other_patients
    assert {name for (name,) in query(processed_home, "select patient_id from scans")} == other_patients


def test_idle_run_imports_no_heavy_library(processed_home, cli):
    assert cli("run").code == 0  # The first run in a copied home syncs the registry.
    command = [sys.executable, "-X", "importtime", "-m", "dentpipe", "run"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.split()[-1] for line in process.stderr.splitlines()}
    assert "duckdb" in modules and not modules & {"mlflow", "dagster", "dbt", "torch"}
    assert "Quarantine (2)" in process.stdout


def test_preview_is_stored_in_one_event(processed_home):
    with open_instance(processed_home) as instance:
        log_entries = [log_entry for run in instance.get_run_ids() for log_entry in instance.all_logs(run)]
    event_types = {
        log_entry.dagster_event_type for log_entry in log_entries if "base64" in log_entry.to_json()
    }
    assert event_types == {dg.DagsterEventType.ASSET_MATERIALIZATION}
