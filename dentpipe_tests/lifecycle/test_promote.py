import json
import math
import shutil
from contextlib import contextmanager, suppress
from copy import replace
from itertools import count, product
from statistics import mode

import numpy as np
import pytest
from mlflow import MlflowClient

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.imaging.labels import Labels
from dentpipe.lifecycle.evaluate import evaluate_model
from dentpipe.lifecycle.gate import Gate, PromotionRejectedError
from dentpipe.lifecycle.inference import ensure_results
from dentpipe.lifecycle.promote import promote_model, rollback_model
from dentpipe.lifecycle.prune import prune_results
from dentpipe.pipeline.plan import SCORES_STEP
from dentpipe.pipeline.pretrained import PretrainedUpdate, list_pretrained_updates
from dentpipe.registry.registry import Registry
from dentpipe.storage.champions import read_champions
from dentpipe.storage.scans import list_all_scans, put_labels, remove_labels
from dentpipe.tasks.caries.spec import CARIES_STEP
from dentpipe.tasks.registry import get_task, get_tasks
from dentpipe.tasks.teeth import TEETH_STEP
from dentpipe.tasks.xray_teeth.model import XrayTeethModel
from dentpipe_tests import builders as build

CARIES, TEETH = "caries", "xray-teeth"
LENIENT_GATE = Gate(min_patients=2, max_slowdown=100)


def copy_model(source, target, **changes):
    """Copy the model in `source` with the same predictions and a different hash."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    config = json.loads((target / "config.json").read_text())
    (target / "config.json").write_text(json.dumps(config | {"copy": target.name} | changes))
    return target


@pytest.fixture
def register_copy(home, models, tmp_path):
    def register_version(label, name=CARIES, **changes):
        registry, directory = Registry(home), copy_model(models / name, tmp_path / label, **changes)
        return registry.get_version(name, registry.register_version(directory, {}).version)

    return register_version


def list_test_scans(home):
    return [scan for scan in list_all_scans(home) if scan.record.split == "test"]


def force_promotion(home, version):
    return promote_model(home, CARIES, version, Gate(), by="Ada", reason="a test", force=True)


def test_repeated_evaluation_reuses_cached_results(home, register_copy, watch_results):
    register_copy("a")
    list_new_steps = watch_results(home)
    first = evaluate_model(home, CARIES, None, [], LENIENT_GATE, {})
    assert first["passed"] and {row["difference"] for row in first["comparisons"]} == {0}
    assert evaluate_model(home, CARIES, 3, ["north"], LENIENT_GATE, {})["comparisons"] == first["comparisons"]
    assert list_new_steps() == ["caries_masks"] * 3 + ["scores"] * 3


def test_training_patients_of_either_version_are_excluded(home, register_copy, cli):
    scans = list_test_scans(home)
    one_scan_each = {scan.record.patient: scan.record.content_hash for scan in scans}
    first, second = one_scan_each.values()
    force_promotion(home, register_copy("a", trained_on=[first]).version)
    assert evaluate_model(home, CARIES, 1, [], LENIENT_GATE, {})["comparisons"][0]["patients"] == 1
    seen = [scan for scan in scans if one_scan_each[scan.record.patient] == first]
    assert f"trained on their patients: {len(seen)}." in cli("evaluate", "caries", 1).out
    with pytest.raises(DentpipeError, match="No held-out patient"):
        evaluate_model(home, CARIES, register_copy("b", trained_on=[second]).version, [], LENIENT_GATE, {})


def test_replaced_scan_stays_in_the_training_set_with_or_without_patient_id(
    home, register_copy, simulated_patients, tmp_path, cli, query
):
    def ingest_scans(orientation):
        rows = ["file,patient,orientation", f"images/1.png,7,{orientation}", f"images/2.png,,{orientation}"]
        (source_directory / "manifest.csv").write_text("\n".join(rows))
        assert cli("run", source_directory, "--cohort", "south", "--json").json["processed"] >= 2
        return {scan.record.content_hash for scan in list_all_scans(home) if scan.record.cohort == "south"}

    source_directory = tmp_path / "source"
    for number, (_, panoramic) in enumerate(simulated_patients[1:], 1):
        build.write_image(source_directory / "images" / f"{number}.png", panoramic.scan.pixels[1::2, ::2])
        build.write_image(source_directory / "masks" / f"{number}.png", panoramic.caries[1::2, ::2])
    training_hashes = ingest_scans("RF")
    force_promotion(home, register_copy("a", trained_on=sorted(training_hashes)).version)
    assert len(ingest_scans("LF") - training_hashes) == 2
    assert query(home, "select distinct seen from scores where cohort = 'south'") == [(True,)]
    assert evaluate_model(home, CARIES, 1, [], LENIENT_GATE, {})["seen_scans"] == 2
    assert cli("rollback", "caries").code == cli("run").code == 0
    assert query(home, "select distinct seen from other_scores where cohort = 'south'") == [(True,)]


def test_rejected_scans_score_zero_for_the_challenger(home, register_copy, monkeypatch):
    def reject_scan(*_):
        raise UnusableScanError("No.", "")

    register_copy("a", TEETH)
    monkeypatch.setattr(XrayTeethModel, "predict_teeth", reject_scan)
    report = evaluate_model(home, TEETH, None, [], LENIENT_GATE, {})
    assert {row["challenger_mean"] for row in report["comparisons"]} == {0}
    assert report["comparisons"][0]["champion_mean"] > 0.5 and not report["passed"]


def test_evaluation_expires_when_champion_or_labels_change(home, register_copy):
    register_copy("a"), register_copy("b")
    evaluate_model(home, CARIES, 3, [], LENIENT_GATE, {})
    force_promotion(home, 4)
    with pytest.raises(PromotionRejectedError, match="not been evaluated against the champion, version 4"):
        promote_model(home, CARIES, 3, LENIENT_GATE, by="Ada")
    rollback_model(home, CARIES, by="Ada")
    records = [scan.record for scan in list_test_scans(home)]
    with_two_scans = mode(record.patient for record in records)
    scan = next(record for record in records if record.patient == with_two_scans)
    put_labels(home, scan.patient, scan.content_hash, Labels(caries=np.zeros(scan.shape, bool)))
    with pytest.raises(PromotionRejectedError, match="changed since it was evaluated"):
        promote_model(home, CARIES, 3, LENIENT_GATE, by="Ada")
    negative_rows = [
        row
        for row in evaluate_model(home, CARIES, 3, [], LENIENT_GATE, {})["comparisons"]
        if row["subgroup"] == "none"
    ]
    assert [(row["metric"], row["gated"]) for row in negative_rows] == [("caries_sound_unmarked", True)]
    assert promote_model(home, CARIES, 3, LENIENT_GATE, by="Ada")["action"] == "promote"


def test_rollback_follows_history_including_alias_changes_in_mlflow(home, register_copy):
    register_copy("a"), register_copy("b")
    force_promotion(home, 3)
    registry = Registry(home)
    registry.client.set_registered_model_alias(CARIES, "champion", "2")
    force_promotion(home, 4)
    changes = [
        (change.action, change.from_version, change.to_version) for change in registry.list_changes(CARIES)
    ]
    assert changes == [("start", None, 1), ("force", 1, 3), ("outside", 3, 2), ("force", 2, 4)]
    registry.client.delete_registered_model_alias(CARIES, "champion")
    assert registry.sync_champions()[CARIES].version == 4
    registry.client.delete_model_version(CARIES, "3")
    assert [rollback_model(home, CARIES, by="Ada")["to_version"] for _ in range(2)] == [2, 1]
    assert read_champions(home)[CARIES].version == 1
    with pytest.raises(DentpipeError, match="no champion of caries before version 1"):
        rollback_model(home, CARIES, by="Ada")


class SimulatedKill(BaseException):
    pass


@contextmanager
def inject_kill_after(write_count):
    """Allow `write_count` writes to aliases and tags, and raise at each later one."""
    counter = count()

    def wrap_write(write):
        def write_or_raise(*arguments):
            if next(counter) >= write_count:
                raise SimulatedKill
            write(*arguments)

        return write_or_raise

    with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill):
        for verb, target in product(("set", "delete"), ("alias", "tag")):
            method = f"{verb}_registered_model_{target}"
            patch.setattr(MlflowClient, method, wrap_write(getattr(MlflowClient, method)))
        yield


def test_kill_at_any_write_leaves_a_consistent_history(home, register_copy):
    register_copy("a")
    evaluate_model(home, CARIES, 3, [], LENIENT_GATE, {})
    registry = Registry(home)

    def apply_change(change, write_count):
        before = registry.sync_champions()
        with inject_kill_after(write_count):
            change()
        if registry.sync_champions() == before:
            change()
        history = registry.list_changes(CARIES)
        tags = registry.client.get_registered_model(CARIES).tags
        return (
            replace(history[-1], number=0, created_at=""),
            registry.get_aliases(CARIES),
            len(tags) - len(history),
        )

    def promote_and_rollback(write_count):
        registry.client.set_registered_model_alias(CARIES, "challenger", "3")
        return [
            apply_change(lambda: promote_model(home, CARIES, 3, LENIENT_GATE, by="Ada"), write_count),
            apply_change(lambda: rollback_model(home, CARIES, by="Bo", reason="a regression"), write_count),
        ]

    expected = promote_and_rollback(math.inf)
    assert all(promote_and_rollback(write_count) == expected for write_count in range(6))
    assert [change.action for change in registry.list_changes(CARIES)] == [
        "start",
        *7 * ["promote", "rollback"],
    ]


def test_uncommitted_change_is_not_attributed_to_an_alias_change_in_mlflow(home):
    with inject_kill_after(1):
        force_promotion(home, 2)
    registry = Registry(home)
    assert registry.sync_champions()[CARIES].version == 1
    registry.client.set_registered_model_alias(CARIES, "champion", "2")
    registry.sync_champions()
    assert [change.action for change in registry.list_changes(CARIES)] == ["start", "outside"]


def test_repeated_registration_after_a_kill_sets_the_challenger(home, register_copy):
    with inject_kill_after(0):
        register_copy("a")
    assert register_copy("a").version == Registry(home).get_aliases(CARIES)["challenger"] == 3
    register_copy("b"), register_copy("a")
    assert Registry(home).get_aliases(CARIES)["challenger"] == 4


@pytest.fixture
def upgrade_pretrained(models, tmp_path, monkeypatch):
    def upgrade_package():
        pretrained = (copy_model(models / CARIES, tmp_path / "upgraded"), models / "caries-fcm")
        monkeypatch.setitem(get_tasks(), CARIES, replace(get_task(CARIES), pretrained=pretrained))

    return upgrade_package


def test_new_pretrained_version_waits_and_needs_an_evaluation_if_there_are_labels(
    home, upgrade_pretrained, cli
):
    assert list_pretrained_updates(home) == []
    upgrade_pretrained()
    assert list_pretrained_updates(home) == [PretrainedUpdate(CARIES, None, 1, "dentpipe models caries")]
    versions = cli("models", "caries", "--json").json["versions"]
    assert [(row["role"], row["origin"]) for row in versions] == [
        ("champion", "starter"),
        (None, "starter"),
        ("challenger", "starter"),
    ]
    assert list_pretrained_updates(home) == [PretrainedUpdate(CARIES, 3, 1, "dentpipe promote caries 3")]
    with pytest.raises(PromotionRejectedError, match="has not been evaluated"):
        promote_model(home, CARIES, 3, Gate(), by="Ada")


def test_home_without_labels_promotes_only_the_new_pretrained_version(home, upgrade_pretrained):
    for scan in list_all_scans(home):
        remove_labels(home, scan.record.patient, scan.record.content_hash)
    upgrade_pretrained()
    with pytest.raises(PromotionRejectedError, match="has not been evaluated"):
        promote_model(home, CARIES, 2, Gate(), by="Ada")
    report = promote_model(home, CARIES, 3, Gate(), by="Ada")
    assert (report["action"], report["stale_patients"]) == ("promote", 8)
    assert "no labels" in report["evidence"]
    assert list_pretrained_updates(home) == []
    rollback_model(home, CARIES, by="Ada")
    assert list_pretrained_updates(home) == []


def test_prune_keeps_champion_previous_champion_and_challenger(home, register_copy):
    scan, champions = list_test_scans(home)[0], read_champions(home)
    versions = [champions[CARIES], register_copy("a"), register_copy("b"), register_copy("c")]
    results = [ensure_results(home, scan, champions | {CARIES: version}) for version in versions]
    force_promotion(home, 3)
    assert prune_results(home)["results"] == 0
    force_promotion(home, 4)
    planned = prune_results(home, dry_run=True)
    assert planned["results"] >= 2 * 9 and results[0][CARIES_STEP].directory.exists()
    assert prune_results(home) == planned
    kept = [
        [step_results[step].directory.exists() for step in (TEETH_STEP, CARIES_STEP, SCORES_STEP)]
        for step_results in results
    ]
    assert kept == [[True, False, False]] + [[True, True, True]] * 3
    assert scan.reload_entries().load_labels() and scan.load()
