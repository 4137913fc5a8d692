"""Jobs that run in the calling process, which keeps libraries and models loaded between runs."""

from typing import Any

import dagster as dg

from dentpipe.defs.constants import BACKLOG_TAG
from dentpipe.defs.private_api import LOCATION_TAGS
from dentpipe.defs.resources import build_resources
from dentpipe.storage.home import Home

QUIET_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def define_job(name: str, assets: dg.AssetsDefinition, description: str, **options: Any) -> Any:
    executor = dg.in_process_executor
    return dg.define_asset_job(name, [assets], description=description, executor_def=executor, **options)


def resolve_job(home: Home, job: Any, *assets: dg.AssetsDefinition) -> dg.JobDefinition:
    """Resolve `job` against `assets` only, which is faster than loading all definitions."""
    return dg.Definitions(assets, jobs=[job], resources=build_resources(home)).resolve_job_def(job.name)


def execute_job(job: dg.JobDefinition, instance: dg.DagsterInstance, patient: str | None = None) -> None:
    """Execute `job` as a backlog run, and propagate its exception."""
    tags = LOCATION_TAGS | {BACKLOG_TAG: "true"}
    job.execute_in_process(QUIET_RUN_CONFIG, instance, partition_key=patient, tags=tags)
