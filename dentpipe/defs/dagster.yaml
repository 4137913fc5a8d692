# Dagster's settings for this home. dentpipe writes this file once; you can edit it.
telemetry:
  enabled: false
nux:
  enabled: false
run_storage:
  module: dentpipe.defs.storage
  class: RunStorage
  config:
    base_dir: { env: DAGSTER_HOME }
event_log_storage:
  module: dentpipe.defs.storage
  class: EventLogStorage
  config:
    base_dir: { env: DAGSTER_HOME }
# stdout and stderr are not captured, because a library could print a source path. Events are stored.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: 4
    dequeue_interval_seconds: 2
retention:
  sensor:
    purge_after_days: 1
