"""The code location that `workspace.yaml` and `dentpipe up` load."""

import dagster as dg

from dentpipe.defs.ingestion.jobs import catch_up_job
from dentpipe.defs.ingestion.sensor import inbox_sensor
from dentpipe.defs.models.champions import champions_asset, sync_models_job
from dentpipe.defs.models.lifecycle import lifecycle_assets, lifecycle_jobs
from dentpipe.defs.predictions.assets import patient_assets, patient_job
from dentpipe.defs.quality.assets import cohort_checks_job, cohort_health
from dentpipe.defs.resources import build_resources
from dentpipe.defs.warehouse.assets import warehouse_assets, warehouse_job
from dentpipe.storage.home import Home


@dg.definitions
def defs() -> dg.Definitions:
    return dg.Definitions(
        assets=[patient_assets, champions_asset, warehouse_assets, cohort_health, *lifecycle_assets],
        jobs=[catch_up_job, patient_job, sync_models_job, warehouse_job, cohort_checks_job, *lifecycle_jobs],
        sensors=[inbox_sensor],
        resources=build_resources(Home.locate()),
        executor=dg.in_process_executor,
    )
