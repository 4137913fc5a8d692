"""The module path that `docker/dagster.yaml` stores."""

from dentpipe.defs.private_api.postgres import EventLogStorage, RunStorage, ScheduleStorage  # noqa: F401
