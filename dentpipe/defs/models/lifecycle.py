"""Training and evaluation as assets; promotion, rollback and pruning as jobs. The CLI executes these too."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from dentpipe.defs.constants import LABELS, PROCESS_TAG, RAW_SCANS
from dentpipe.defs.execution import QUIET_RUN_CONFIG, define_job, resolve_job
from dentpipe.defs.instance import open_instance
from dentpipe.defs.metadata import build_table
from dentpipe.defs.models import configs
from dentpipe.defs.models.champions import ASSET_OPTIONS, EVALUATIONS, MODEL_KEYS, read_model_card
from dentpipe.defs.private_api import LOCATION_TAGS
from dentpipe.defs.resources import HomeResource
from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_task
from dentpipe.urls import get_model_url

_REPORT_KEY = "report"


def _define_training_asset(name: str) -> dg.AssetsDefinition:
    @dg.asset(
        key=MODEL_KEYS[name],
        deps=[RAW_SCANS, LABELS],
        kinds={"mlflow", "pytorch"},
        description=f"The versions of `{name}` in MLflow. Materializing trains a challenger.",
        **ASSET_OPTIONS,
    )
    def train_challenger(
        context: dg.AssetExecutionContext, config: configs.TrainConfig, home: HomeResource
    ) -> dg.MaterializeResult:
        from dentpipe.lifecycle.train import TrainingRequest, train_model

        options = config.model_dump()
        options["imagenet"] = config.imagenet and Path(config.imagenet)
        request, tags = TrainingRequest(model=name, **options), {"dagster_run": context.run.run_id}
        with _translate_errors():
            report = train_model(home.open(), request, tags, context.log.info)
        metadata = {key: report[key] for key in ("version", "steps", "seconds", "mlflow_run")}
        metadata["in MLflow"] = dg.MetadataValue.url(get_model_url(name, report["version"]))
        metadata["card"] = read_model_card(home.open().get_model_directory(report["weights"]))
        return dg.MaterializeResult(metadata=metadata | _wrap_report(report))

    return train_challenger


@dg.asset(key=EVALUATIONS, deps=[*MODEL_KEYS.values(), LABELS], kinds={"mlflow"}, **ASSET_OPTIONS)
def evaluations(
    context: dg.AssetExecutionContext, config: configs.EvaluateConfig, home: HomeResource
) -> dg.MaterializeResult:
    """A challenger against the champion on held-out patients, with the result of the gate."""
    from dentpipe.lifecycle.evaluate import evaluate_model

    with _translate_errors():
        name, tags = get_task(config.model).name, {"dagster_run": context.run.run_id}
        report = evaluate_model(home.open(), name, config.version, config.cohorts, config.build_gate(), tags)
    metadata = {key: report[key] for key in ("model", "challenger", "champion", "passed", "summary")}
    metadata |= {key: build_table(report[key]) for key in ("checks", "comparisons")}
    return dg.MaterializeResult(metadata=metadata | _wrap_report(report))


@dg.op(name="promote")
def promote_op(context: dg.OpExecutionContext, config: configs.PromoteConfig, home: HomeResource) -> None:
    from dentpipe.lifecycle.promote import promote_model

    gate, options = config.build_gate(), config.model_dump(include={"by", "reason", "force"})
    with _translate_errors():
        report = promote_model(home.open(), get_task(config.model).name, config.version, gate, **options)
    context.add_output_metadata(_wrap_report(report))


@dg.op(name="rollback")
def rollback_op(context: dg.OpExecutionContext, config: configs.RollbackConfig, home: HomeResource) -> None:
    from dentpipe.lifecycle.promote import rollback_model

    with _translate_errors():
        report = rollback_model(home.open(), get_task(config.model).name, by=config.by, reason=config.reason)
    context.add_output_metadata(_wrap_report(report))


@dg.op(name="prune")
def prune_op(context: dg.OpExecutionContext, config: configs.PruneConfig, home: HomeResource) -> None:
    from dentpipe.lifecycle.prune import prune_results

    with _translate_errors():
        context.add_output_metadata(_wrap_report(prune_results(home.open(), dry_run=config.dry_run)))


def _define_op_job(name: str, op: dg.OpDefinition, description: str) -> dg.JobDefinition:
    graph = dg.GraphDefinition(name, node_defs=[op], description=description)
    return graph.to_job(executor_def=dg.in_process_executor)


_TRAINING_TAGS = {"dagster-celery/queue": "training"}
_training_assets = {name: _define_training_asset(name) for name in MODEL_KEYS}
train_jobs = {
    name: define_job(f"train_{asset.key.path[-1]}", asset, f"Train a {name} challenger.", tags=_TRAINING_TAGS)
    for name, asset in _training_assets.items()
}
evaluate_job = define_job("evaluate_model", evaluations, "Compare a challenger with the champion.")
promote_job = _define_op_job("promote_model", promote_op, "Make a version that passes the gate the champion.")
rollback_job = _define_op_job("rollback_model", rollback_op, "Restore the previous champion.")
prune_job = _define_op_job("prune_results", prune_op, "Delete results older than the previous champions'.")
lifecycle_assets = [*_training_assets.values(), evaluations]
lifecycle_jobs = [*train_jobs.values(), evaluate_job, promote_job, rollback_job, prune_job]


def execute_lifecycle_job(home: Home, job: Any, **config: Any) -> dict[str, Any]:
    """Execute one of `lifecycle_jobs` in this process with the op config `config`, and return its report."""
    resolved_job = resolve_job(home, job, *lifecycle_assets)
    (node,) = resolved_job.nodes
    config = {key: value for key, value in config.items() if value is not None}
    run_config = QUIET_RUN_CONFIG | {"ops": {node.name: {"config": config}}}
    with open_instance(home) as instance:
        try:
            tags = LOCATION_TAGS | {PROCESS_TAG: str(os.getpid())}
            result = resolved_job.execute_in_process(run_config, instance, tags=tags)
        except dg.Failure as failure:
            raise failure.__context__ or failure from None
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
    output_event: Any = next(event for event in result.all_events if event.is_successful_output)
    return output_event.step_output_data.metadata[_REPORT_KEY].value


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise a `DentpipeError` as a `Failure`, which Dagster shows without a stack trace."""
    try:
        yield
    except DentpipeError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def _wrap_report(report: dict[str, Any]) -> dict[str, Any]:
    """The round trip through JSON converts enums, which Dagster cannot serialize."""
    return {_REPORT_KEY: dg.MetadataValue.json(json.loads(json.dumps(report)))}
