"""An upgrade of the package that changes a task's default pretrained model."""

import json
import shlex
import shutil
from copy import replace

import pytest

from dentpipe.tasks.registry import get_tasks


@pytest.fixture
def upgrade_package(tmp_path, monkeypatch):
    def replace_pretrained_model():
        task = get_tasks()["caries"]
        directory = shutil.copytree(task.pretrained[0], tmp_path / "upgrade" / "caries")
        config = json.loads((directory / "config.json").read_text())
        (directory / "config.json").write_text(json.dumps(config, indent=3))  # Changes the weights hash.
        monkeypatch.setitem(
            get_tasks(), "caries", replace(task, pretrained=(directory, *task.pretrained[1:]))
        )

    return replace_pretrained_model


def get_champion_version(cli):
    champions = cli("status", "--json").json["champions"]
    return next(champion["version"] for champion in champions if champion["name"] == "caries")


def test_status_command_promotes_update_in_home_without_labels(processed_home, upgrade_package, cli, query):
    for path in processed_home.patients_directory.glob("*/*/labels*"):
        path.unlink()
    assert cli("status", "--json").json["pretrained_updates"] == []
    upgrade_package()

    status = cli("status", "--json").json
    (update,) = status["pretrained_updates"]
    assert update == {"model": "caries", "version": 3, "champion": 1, "command": "dentpipe promote caries 3"}
    assert [cohort["labelled"] for cohort in status["cohorts"]] == [0]
    assert (status["backlog"], get_champion_version(cli)) == (0, 1)
    status_output = cli("status").out
    assert "is waiting" in status_output and update["command"] in status_output

    promote_result = cli(*shlex.split(update["command"])[1:])
    assert promote_result.code == 0, promote_result.out + promote_result.err
    assert get_champion_version(cli) == 3 and "is waiting" not in cli("status").out
    assert cli("run").code == 0
    assert query(processed_home, "select distinct model_version from lesions") == [(3,)]

    assert cli("rollback", "caries").code == 0
    assert get_champion_version(cli) == 1 and cli("status", "--json").json["pretrained_updates"] == []


def test_run_registers_update_and_keeps_champion_and_results(processed_home, upgrade_package, cli, query):
    upgrade_package()
    assert cli("run", "--json").json["processed"] == 0
    versions_sql = "select model_version, role, origin from model_versions where model = 'caries' order by 1"
    expected = [(1, "champion", "starter"), (2, None, "starter"), (3, "challenger", "starter")]
    assert query(processed_home, versions_sql) == expected
    rejected_result = cli("promote", "caries", 3)  # This home has labels, so the gate applies.
    assert rejected_result.code == 1 and "dentpipe evaluate caries 3" in rejected_result.out
