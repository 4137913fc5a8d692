"""An asset for each dbt model, and a blocking check for each data test."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from dentpipe.defs.constants import WAREHOUSE_PREFIX
from dentpipe.defs.execution import define_job, execute_job, resolve_job
from dentpipe.defs.resources import HomeResource
from dentpipe.errors import DentpipeError
from dentpipe.monitoring import webhook
from dentpipe.monitoring.problems import Problem
from dentpipe.storage.home import Home
from dentpipe.warehouse.build import build_warehouse
from dentpipe.warehouse.project import DbtModel, list_models

_MODELS = list_models()


def _get_key(model: str) -> dg.AssetKey:
    return dg.AssetKey([WAREHOUSE_PREFIX, model])


def _build_spec(model: DbtModel) -> dg.AssetSpec:
    columns = [dg.TableColumn(name, description=description) for name, description in model.columns.items()]
    return dg.AssetSpec(
        _get_key(model.name),
        deps=[*map(_get_key, model.upstream_models), *model.upstream_assets],
        description=f"{model.description}\n\n```sql\n{model.sql}\n```",
        metadata={"dagster/column_schema": dg.TableSchema(columns)},
        kinds={"dbt", "duckdb"},
        skippable=True,
    )


@dg.multi_asset(
    name="marts",
    group_name="warehouse",
    specs=[_build_spec(model) for model in _MODELS],
    check_specs=[
        dg.AssetCheckSpec(test, asset=_get_key(model.name), blocking=True)
        for model in _MODELS
        for test in model.tests
    ],
    can_subset=True,
)
def warehouse_assets(
    context: dg.AssetExecutionContext, home: HomeResource
) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
    dbt_result: Any = build_warehouse(home.open())  # Every model, since the file is replaced atomically.
    check_keys = {key.name: key for key in context.selected_asset_check_keys}
    for result in dbt_result.result:
        name = result.node.name
        if dbt_result.success and _get_key(name) in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=_get_key(name), metadata={"seconds": result.execution_time})
        elif name in check_keys and result.status != "skipped":
            yield dg.AssetCheckResult(
                asset_key=check_keys[name].asset_key,
                check_name=name,
                passed=result.status == "pass",
                metadata={"offending rows": result.failures},
            )
    failures = [result for result in dbt_result.result if result.status in ("error", "fail")]
    errors = [f"{result.node.name}: {result.message}" for result in failures]
    problems = [
        Problem(check="dbt", where="the warehouse", message=error, patients=[], page="/", cause=error)
        for error in errors
    ]
    if webhook_error := webhook.send_new_problems(home.open(), "dbt", problems):
        context.log.warning(webhook_error)
    if not dbt_result.success:
        raise DentpipeError("dbt failed, so the previous warehouse is kept. " + " ".join(errors))


warehouse_job = define_job("build_warehouse", warehouse_assets, "Rebuild the warehouse from the store.")


def materialize_warehouse(home: Home, instance: dg.DagsterInstance) -> None:
    execute_job(resolve_job(home, warehouse_job, warehouse_assets), instance)
