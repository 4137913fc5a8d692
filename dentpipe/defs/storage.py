"""The module path that each home's `dagster.yaml` stores."""

from dentpipe.defs.private_api.sqlite import EventLogStorage, RunStorage  # noqa: F401
