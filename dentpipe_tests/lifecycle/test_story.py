"""Training, evaluation, promotion and rollback end to end, on simulated data."""

import dagster as dg
import pytest

from dentpipe.defs.definitions import defs
from dentpipe.defs.instance import open_instance
from dentpipe.registry.registry import Registry
from dentpipe.storage.home import Home
from dentpipe.synthetic_cohort import write_toothfairy2
from dentpipe.tasks.cbct_teeth.trainer import CbctTeethTrainer

SMALL_GATE = ("--min-patients", 2)


def list_failed_checks(report):
    return [check["name"] for check in report["checks"] if not check["passed"]]


def test_caries_train_evaluate_promote_rollback(home, cli, query, watch_results):
    weak = cli("train", "caries", "--cohort", "north", "--scratch", "--steps", 1, "--json").json
    assert (weak["version"], weak["patients"]) == (3, {"train": 5, "validation": 1, "test": 2})
    rejected = cli("promote", "caries", 3, "--json")
    assert (rejected.code, list_failed_checks(rejected.json)) == (1, ["evidence"])
    assert cli("promote", "caries", 3, "--force").code == 2
    assert cli("promote", "caries", 3, "--force", "--reason", "it's <b>weak</b>", "--by", "Ada").code == 0
    assert cli("run", "--json").json["processed"] == 8

    tuned = cli("train", "caries", "--from", 1, "--steps", 12, "--json").json
    list_new_steps = watch_results(home)
    evaluation = cli("evaluate", "caries", "--json").json
    assert list_new_steps() == ["caries_masks"] * 3 + ["scores"] * 3
    main = evaluation["comparisons"][0]
    assert (evaluation["challenger"], evaluation["scans"], main["patients"]) == (tuned["version"], 3, 2)
    assert main["difference_low"] > 0
    assert query(home, "select metric, difference, passed from evaluations") == [
        ("caries_dice", main["difference"], False)
    ]
    dimensions = {name for (name,) in query(home, "select dimension from comparisons")}
    assert dimensions == {"overall", "cohort", "scanner", "tooth type", "metal", "missing teeth"}
    rejected = cli("promote", "caries", 4)
    assert rejected.code == 1 and "2 unseen; at least 20" in rejected.out

    list_new_steps = watch_results(home)
    assert cli("promote", "caries", 4, *SMALL_GATE, "--by", "Ada", "--json").json["action"] == "promote"
    assert cli("run").code == 0
    assert list_new_steps().count("caries_masks") == 5  # Validation and evaluation computed the other four.
    assert "tooth_predictions" not in list_new_steps()

    list_new_steps = watch_results(home)
    assert cli("rollback", "caries", "--by", "Bo", "--json").json["stale_patients"] == 0
    assert query(home, "select distinct model_version from scores where model = 'caries'") == [(3,)]
    assert cli("run", "--json").json["processed"] == 0 and list_new_steps() == []
    history = "select action, to_version, changed_by, reason, evaluation_id from promotions"
    assert query(home, f"{history} where model = 'caries' order by number") == [
        ("start", 1, "dentpipe", None, None),
        ("force", 3, "Ada", "it's <b>weak</b>", None),
        ("promote", 4, "Ada", None, evaluation["id"]),
        ("rollback", 3, "Bo", None, None),
    ]
    assert "it's <b>weak</b>" in cli("models", "caries").out

    client = Registry(home).client
    run = client.get_run(tuned["mlflow_run"])
    assert run.data.params["data_fingerprint"] == weak["data_fingerprint"]
    assert len(client.get_metric_history(run.info.run_id, "loss/network")) == 12
    assert {file.path for file in client.list_artifacts(run.info.run_id)} == {"card.md", "examples", "model"}
    assert "| north | not stated | train | 5 | 5 |" in client.get_model_version("caries", "4").description
    with open_instance(home) as instance:
        assert instance.get_run_by_id(run.data.tags["dagster_run"]).job_name == "train_caries"
        events = instance.fetch_materializations(dg.AssetKey(["models", "caries"]), 20).records
        (event,) = [event for event in events if event.run_id == run.data.tags["dagster_run"]]
        assert event.asset_materialization.metadata["in MLflow"].value.endswith("/models/caries/versions/4")
    files = [
        path
        for path in home.root.rglob("*")
        if path.is_file() and not path.is_relative_to(home.vault_directory)
    ]
    assert [path for path in files if b"zzcanary" in path.read_bytes()] == []


def test_cbct_train_promote_rollback_toothfairy2(
    simulated_patients, cli, query, watch_results, tmp_path, monkeypatch
):
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "home"))
    home, cohort = Home.open(), tmp_path / "cohort"
    write_toothfairy2(cohort, [patient for patient, _ in simulated_patients[:2]], labelled_count=2)
    (cohort / "manifest.csv").write_text(
        "file,split\nToothFairy2P_001_0000,train\nToothFairy2P_002_0000,test"
    )
    assert cli("run", cohort, "--cohort", "fairy").code == 0

    trained = cli("train", "cbct-teeth", "--steps", 2, "--learning-rate", 1e-4, "--json").json
    curves = [
        name for name in Registry(home).client.get_run(trained["mlflow_run"]).data.metrics if "loss" in name
    ]
    assert len(curves) == len(CbctTeethTrainer.STEP_SECONDS)
    evaluation = cli("evaluate", "cbct-teeth", "--json").json
    main = evaluation["comparisons"][0]
    assert (main["metric"], main["patients"]) == ("dice", 1)
    assert main["challenger_mean"] > 0.7 and main["difference"] != 0
    assert list_failed_checks(cli("promote", "cbct-teeth", 2, "--json").json) == ["patients", "main metric"]

    assert cli("promote", "cbct-teeth", 2, "--force", "--reason", "a trial").code == 0
    assert cli("run").code == 0
    assert query(home, "select distinct model_version, seen from scores order by 2") == [
        (2, False),
        (2, True),
    ]
    list_new_steps = watch_results(home)
    assert cli("rollback", "cbct-teeth", "--json").json["stale_patients"] == 0 and list_new_steps() == []


def test_promote_job_loads_from_definitions_and_fails_with_a_message(home):
    definitions = defs()
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    assert dg.AssetKey("labels") in graph.get(dg.AssetKey(["models", "caries"])).parent_keys
    config = {"ops": {"promote": {"config": {"model": "caries", "version": 2, "by": "Ada"}}}}
    with open_instance(home) as instance, pytest.raises(dg.Failure, match="has not been evaluated"):
        definitions.resolve_job_def("promote_model").execute_in_process(config, instance)
