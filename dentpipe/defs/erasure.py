"""Erasure of a patient from the store, Dagster and the warehouse."""

from collections.abc import Sequence

import dagster as dg

from dentpipe.defs.constants import COHORT_HEALTH, PARTITION_TAG, PATIENT_PARTITIONS_NAME
from dentpipe.defs.instance import get_dagster_home, open_instance
from dentpipe.defs.private_api.purge import purge_event_index, purge_files, purge_ticks
from dentpipe.defs.quality.assets import check_cohorts
from dentpipe.defs.warehouse.assets import materialize_warehouse
from dentpipe.storage.files import remove_directory
from dentpipe.storage.home import Home
from dentpipe.storage.scans import list_patients, remove_patient


def erase_patient(home: Home, patient: str, former_pseudonyms: Sequence[str] = ()) -> None:
    """Idempotent. The caller erases the identity store's and the quarantine's records."""
    with home.lock(), home.lock_patient(patient), open_instance(home) as instance:
        pseudonyms = [name for name in former_pseudonyms if name != patient and _list_run_ids(instance, name)]
        if patient in list_patients(home):
            remove_patient(home, patient)
        for partly_removed in home.patients_directory.glob(".*"):
            remove_directory(partly_removed)
        run_ids = [run_id for name in [*pseudonyms, patient] for run_id in erase_partition(instance, name)]
        purge_files(get_dagster_home(home), run_ids)
        materialize_warehouse(home, instance)
        check_cohorts(home, instance)


def erase_partition(instance: dg.DagsterInstance, patient: str) -> set[str]:
    """Delete every Dagster record that names `patient`. Return the ids of the deleted runs."""
    run_ids = {*_list_run_ids(instance, patient), *purge_event_index(instance, patient, COHORT_HEALTH)}
    for run_id in run_ids:
        instance.delete_run(run_id)
    instance.delete_dynamic_partition(PATIENT_PARTITIONS_NAME, patient)
    purge_ticks(instance, patient)
    return run_ids


def _list_run_ids(instance: dg.DagsterInstance, patient: str) -> Sequence[str]:
    return instance.get_run_ids(dg.RunsFilter(tags={PARTITION_TAG: patient}))
