"""One asset per step of the step graph. They share an op, so that each scan's pixels are read once."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from dentpipe.defs.constants import BACKLOG_TAG, CHAMPIONS, LABELS, PATIENT_PARTITIONS, RAW_SCANS
from dentpipe.defs.execution import define_job
from dentpipe.defs.predictions.metadata import describe_labels, describe_scans, describe_step
from dentpipe.defs.quality import checks
from dentpipe.defs.resources import HomeResource
from dentpipe.pipeline.plan import QUALITY_STEP, SCORES_STEP, StepNode, get_step_graph, include_upstream
from dentpipe.pipeline.retries import process_scan
from dentpipe.pipeline.status import ScanState, ScanStatus, get_scan_status
from dentpipe.storage.champions import ModelSet, read_champions
from dentpipe.storage.files import compute_fingerprint
from dentpipe.storage.home import FORMAT_VERSION
from dentpipe.storage.scans import list_patient_scans
from dentpipe.storage.settings import read_settings

_INPUT_OPTIONS: dict[str, Any] = {"kinds": {"numpy"}, "code_version": str(FORMAT_VERSION)}


def _build_step_spec(node: StepNode) -> dg.AssetSpec:
    inputs = [RAW_SCANS, CHAMPIONS] if node.tasks else [LABELS] if node.name == SCORES_STEP else []
    options: dict[str, Any] = {"kinds": {"pytorch" if node.tasks else "numpy"}, "code_version": node.version}
    return dg.AssetSpec(node.name, deps=[*node.upstream, *inputs], description=node.description, **options)


@dg.multi_asset(
    group_name="patients",
    partitions_def=PATIENT_PARTITIONS,
    check_specs=checks.PATIENT_CHECKS,
    can_subset=True,
    specs=[
        dg.AssetSpec(RAW_SCANS, description="The patient's scans: pixels and geometry.", **_INPUT_OPTIONS),
        dg.AssetSpec(LABELS, deps=[RAW_SCANS], description="The scans' ground truth.", **_INPUT_OPTIONS),
        *map(_build_step_spec, get_step_graph().values()),
    ],
)
def patient_assets(
    context: dg.AssetExecutionContext, home: HomeResource
) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
    patient, is_manual = context.partition_key, BACKLOG_TAG not in context.run.tags
    home.lock_patient(patient)
    models = read_champions(home.open())  # Read once, so that a run never mixes versions.
    if not models:
        raise dg.Failure("There are no champions yet. Materialize the `champions` asset first.")
    selected_assets = {key.to_user_string() for key in context.selected_asset_keys}
    selected_checks = {key.name for key in context.selected_asset_check_keys}
    steps = include_upstream(selected_assets | {QUALITY_STEP} if selected_checks else selected_assets)
    settings = read_settings(home.open())

    statuses = [get_scan_status(scan, models) for scan in list_patient_scans(home.open(), patient)]
    for index, status in enumerate(statuses):
        if status.is_pending or (status.retries_exhausted and is_manual):
            statuses[index] = process_scan(home.open(), status, models, steps, on_error=context.log.error)

    findings = checks.list_findings(statuses, settings)
    for name, metadata, data_version in _iter_completed_assets(statuses, models):
        if name == QUALITY_STEP and findings:
            metadata["findings"] = checks.build_findings_table(findings)
        if name in selected_assets:
            context.add_asset_metadata(metadata, name)  # On the result, Dagster would store it twice.
            yield dg.MaterializeResult(asset_key=name, data_version=dg.DataVersion(data_version))
        if name == QUALITY_STEP:
            results = checks.build_check_results(patient, findings)
            yield from (result for result in results if result.check_name in selected_checks)
    errors = []
    for status in statuses:
        if status.state == ScanState.FAILED:
            errors.append(f"Scan {status.scan.record.content_hash}: {status.error}")
        else:
            status.clear_attempts()
    if errors:
        raise dg.Failure("\n".join(errors))


def _iter_completed_assets(statuses: list[ScanStatus], models: ModelSet) -> Iterator[tuple[str, dict, str]]:
    """Yield the name, metadata and data version of each asset with no missing result in it or upstream."""
    scan_hashes = [status.scan.record.content_hash for status in statuses]
    yield RAW_SCANS, describe_scans(statuses), compute_fingerprint(*scan_hashes)
    label_digests = [label_record.digest for status in statuses if (label_record := status.scan.label_record)]
    yield LABELS, describe_labels(statuses), compute_fingerprint(*label_digests)
    completed_steps: set[str] = set()
    for name, node in get_step_graph().items():
        results = [status.results[name] for status in statuses if name in status.results]
        if completed_steps.issuperset(node.upstream) and not any(result.is_missing for result in results):
            completed_steps.add(name)
            result_keys = [(result.scan.record.content_hash, result.key) for result in results]
            yield name, describe_step(node, statuses, models), compute_fingerprint(*result_keys)


patient_job = define_job("process_patient", patient_assets, "Compute one patient's missing results.")
