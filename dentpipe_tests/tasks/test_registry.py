import pkgutil
import subprocess
import sys
from copy import replace

import pytest

from dentpipe.errors import DentpipeError
from dentpipe.tasks.registry import get_task, get_tasks, list_lineage, sort_tasks
from dentpipe.tasks.spec import Modality

TEETH, CARIES = get_task("xray-teeth"), get_task("caries")


def list_imported_packages(statement):
    script = f"{statement}; import sys; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_planning_imports_no_heavy_library():
    imported_packages = list_imported_packages(
        "from dentpipe.pipeline import plan, pretrained, status; plan.get_step_graph()"
    )
    assert not imported_packages & {"numpy", "torch", "dagster", "mlflow"}


def test_step_implementations_do_not_import_torch():
    statement = (
        "from dentpipe.tasks.registry import get_tasks; "
        "[step.implementation() for task in get_tasks().values() for step in task.steps]"
    )
    assert "torch" not in list_imported_packages(statement)


@pytest.mark.parametrize("task", get_tasks().values(), ids=get_tasks())
def test_spec_references_resolve(task):
    references = [
        task.predictor,
        task.scorer,
        task.trainer,
        task.check,
        *(step.implementation for step in task.steps),
    ]
    assert all(callable(pkgutil.resolve_name(reference.path)) for reference in references if reference)
    assert all((directory / "config.json").exists() for directory in task.pretrained)


def test_tasks_are_sorted_after_their_upstream_tasks():
    assert list(sort_tasks([CARIES, TEETH])) == ["xray-teeth", "caries"]
    assert list_lineage(CARIES) == [TEETH, CARIES]


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([CARIES], "unknown or cyclic upstream"),
        ([replace(TEETH, upstream=("caries",)), CARIES], "unknown or cyclic upstream"),
        ([TEETH, TEETH], "registered twice"),
        ([TEETH, replace(TEETH, name="other")], "already in use: 'tooth_predictions'"),
        ([replace(TEETH, steps=(replace(TEETH.output_step, name="scores"),))], "already in use: 'scores'"),
        ([replace(TEETH, steps=(replace(TEETH.output_step, name="drift"),))], "already in use: 'drift'"),
        ([TEETH, replace(CARIES, modality=Modality.CBCT)], "must have modality 'cbct'"),
        ([replace(TEETH, pretrained=())], "non-empty"),
    ],
)
def test_invalid_tasks_raise(tasks, message):
    with pytest.raises(DentpipeError, match=message):
        sort_tasks(tasks)


def test_unknown_task_error_lists_the_choices():
    with pytest.raises(DentpipeError, match="'carries'; expected one of: cbct-teeth, xray-teeth, caries"):
        get_task("carries")
