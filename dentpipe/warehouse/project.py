"""The packaged dbt project, with the sources and marts that the task specs add. Does not import dbt."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import yaml

from dentpipe.errors import DentpipeError
from dentpipe.pipeline.plan import get_step_graph
from dentpipe.resources import DBT_PROJECT
from dentpipe.tasks.registry import get_task


class DbtModel(NamedTuple):
    name: str
    sql: str
    description: str
    columns: dict[str, str]
    upstream_models: list[str]
    upstream_assets: list[str]
    """The assets that its sources are exported from."""
    tests: list[str]


@cache
def load_project_files() -> dict[str, str]:
    """Return each file's text by relative path. A step's table gets a mart if it has no staging model."""
    paths = sorted(path for path in DBT_PROJECT.rglob("[!.]*") if path.suffix in (".sql", ".yml"))
    files = {path.relative_to(DBT_PROJECT).as_posix(): path.read_text("utf-8") for path in paths}
    sources, marts, template = [], [], Template(files.pop("templates/step_mart.sql"))
    for step, node in get_step_graph().items():
        if not node.table:
            continue
        location = f"read_ndjson_objects('{step}.jsonl')"
        sources.append({"name": step, "config": {"meta": {"asset": step, "external_location": location}}})
        if f"models/staging/stg_{step}.sql" not in files:
            name, row_type = node.table.name, dict(node.table.columns)
            if f"models/marts/{name}.sql" in files:
                raise DentpipeError(f"The table {name!r} of step {step!r} has the name of an existing mart.")
            tasks_by_modality = {get_task(task).modality.value: task for task in node.tasks}
            sql = template.substitute(table=name, step=step, columns=row_type, models=tasks_by_modality)
            files[f"models/marts/{name}.sql"] = sql
            marts.append({"name": name, "description": node.description})
    schema = {"sources": [{"name": "store", "tables": sources}], "models": marts}
    return files | {"models/tasks.yml": json.dumps(schema)}


def write_project(output_directory: Path) -> None:
    for relative_path, text in load_project_files().items():
        (output_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / relative_path).write_text(text, "utf-8")


def list_models() -> list[DbtModel]:
    """Parse the model graph, which `dbt parse` would do in seconds and only by writing files."""
    files = {Path(path): text for path, text in load_project_files().items() if path.startswith("models/")}
    schemas = [yaml.safe_load(text) for path, text in files.items() if path.suffix == ".yml"]
    properties = {model["name"]: model for schema in schemas for model in schema.get("models", [])}
    sources = [source["tables"] for schema in schemas for source in schema.get("sources", [])]
    assets = {table["name"]: table["config"]["meta"]["asset"] for tables in sources for table in tables}
    return [
        DbtModel(
            name=path.stem,
            sql=sql,
            description=(model := properties.get(path.stem, {})).get("description", ""),
            columns={column["name"]: column["description"] for column in model.get("columns", [])},
            upstream_models=sorted(set(re.findall(r"\bref\('(\w+)'", sql))),
            upstream_assets=sorted({assets[name] for name in re.findall(r"\bread_source\('(\w+)'", sql)}),
            tests=list(_iter_test_names(model)),
        )
        for path, sql in files.items()
        if path.suffix == ".sql"
    ]


def _iter_test_names(model: dict[str, Any]) -> Iterator[str]:
    for model_or_column in (model, *model.get("columns", [])):
        for test in model_or_column.get("data_tests", []):
            default_name = f"{test}_{model['name']}_{model_or_column['name']}"
            yield default_name if isinstance(test, str) else next(iter(test.values()))["name"]
