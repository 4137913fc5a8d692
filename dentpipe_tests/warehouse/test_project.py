import json
from copy import replace

import duckdb
import jinja2
import pytest

from dentpipe.errors import DentpipeError
from dentpipe.pipeline.plan import get_step_graph
from dentpipe.resources import DBT_PROJECT
from dentpipe.tasks.spec import Table
from dentpipe.warehouse import build, project


@pytest.fixture
def add_step(monkeypatch):
    """Adds a copy of the caries step under another name, as a task from an entry point would."""

    def add_step_with_table(table):
        node = replace(get_step_graph()["caries_masks"], name="spot_masks", table=table)
        monkeypatch.setattr(project, "get_step_graph", lambda: get_step_graph() | {node.name: node})
        project.load_project_files.cache_clear()

    yield add_step_with_table
    project.load_project_files.cache_clear()


def test_generated_mart_has_step_rows_and_graph_equals_dbt(processed_home, add_step, query, monkeypatch):
    add_step(Table("spots", {"size": "integer", "box": "integer[]"}))
    ((scan,),) = query(processed_home, "select min(scan_id) from lesions")
    write_sources = build.write_sources

    def write_sources_with_spots(home, store, directory):
        write_sources(home, store, directory)
        summary = {"scan": scan, "key": "k", "spots": [{"size": 3, "box": [1, 2, 3, 4]}, {"size": 5}]}
        (directory / "spot_masks.jsonl").write_text(json.dumps(summary))

    monkeypatch.setattr(build, "write_sources", write_sources_with_spots)
    nodes = [result.node for result in build.build_warehouse(processed_home).result]
    assert query(
        processed_home, "select scan_id, size, box, model, model_version from spots order by size"
    ) == [
        (scan, 3, [1, 2, 3, 4], "caries", 1),
        (scan, 5, None, "caries", 1),
    ]
    models = {model.name: model for model in project.list_models()}
    assert models["spots"].upstream_assets == ["spot_masks"]
    dbt_models = [node for node in nodes if node.resource_type == "model"]
    assert models.keys() == {node.name for node in dbt_models}
    for node in dbt_models:
        model = models[node.name]
        assert set(model.upstream_models) == {reference.name for reference in node.refs}
        assert len(model.upstream_assets) == len(node.sources)
        test_nodes = [
            test_node
            for test_node in nodes
            if test_node.resource_type == "test" and test_node.attached_node == node.unique_id
        ]
        assert set(model.tests) == {test_node.name for test_node in test_nodes}


def test_table_name_conflict_is_rejected(add_step):
    add_step(Table("drift", {"size": "integer"}))
    with pytest.raises(DentpipeError, match="'drift' of step 'spot_masks'"):
        project.load_project_files()


def test_fdi_number_test_accepts_permanent_and_primary_teeth():
    macro_sql = (DBT_PROJECT / "tests" / "generic" / "fdi_number.sql").read_text()
    template = jinja2.Template(macro_sql.partition("%}")[2].removesuffix("{% endtest %}\n"))
    invalid_numbers = {
        number
        for (number,) in duckdb.sql(template.render(model="range(120)", column_name="range")).fetchall()
    }
    permanent_numbers = {10 * quadrant + position for quadrant in range(1, 5) for position in range(1, 9)}
    primary_numbers = {10 * quadrant + position for quadrant in range(5, 9) for position in range(1, 6)}
    assert set(range(120)) - invalid_numbers == permanent_numbers | primary_numbers
