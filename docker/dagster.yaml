# Dagster on PostgreSQL, with runs sent to Celery workers through Redis.
telemetry:
  enabled: false
nux:
  enabled: false
run_storage:
  module: dentpipe.defs.postgres
  class: RunStorage
  config: &database
    postgres_url: { env: DAGSTER_POSTGRES_URL }
schedule_storage:
  module: dentpipe.defs.postgres
  class: ScheduleStorage
  config: *database
event_log_storage:
  module: dentpipe.defs.postgres
  class: EventLogStorage
  config: *database
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: { env: CELERY_BROKER_URL }
    backend: { env: CELERY_RESULT_BACKEND }
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: { env: DENTPIPE_CONCURRENT_RUNS }
    dequeue_interval_seconds: 1
# A library's stray output could name a source file, so it is not kept. Events and log messages are.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
retention:
  sensor:
    purge_after_days: 1
