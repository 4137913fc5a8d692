"""The asset keys, partitions and run tags that several domains use."""

import dagster as dg

RAW_SCANS, LABELS, CHAMPIONS, COHORT_HEALTH = "raw_scans", "labels", "champions", "cohort_health"
WAREHOUSE_PREFIX = "warehouse"
PATIENT_PARTITIONS_NAME = "patients"
PATIENT_PARTITIONS = dg.DynamicPartitionsDefinition(name=PATIENT_PARTITIONS_NAME)
PARTITION_TAG = "dagster/partition"
BACKLOG_TAG = "dentpipe/backlog"
"""`true` on the runs of `reconcile_assets`, `worker` on those for workers, and absent on manual runs."""
PROCESS_TAG = "dentpipe/process"
"""The process id of a command that holds no lock, such as `train`."""
PROCESS_KILLED_MESSAGE = "The run's process was killed."
