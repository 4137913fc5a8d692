"""The checks of a patient's `quality` partition. A failure is a warning, and a review does not clear it."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from dentpipe.defs.constants import PATIENT_PARTITIONS
from dentpipe.defs.metadata import SHORT_HASH_LENGTH, build_table
from dentpipe.pipeline.plan import QUALITY_STEP
from dentpipe.pipeline.quality import parse_findings
from dentpipe.pipeline.status import ScanStatus
from dentpipe.quality.findings import CHECK_DESCRIPTIONS, QualityCheck, QualityFinding
from dentpipe.storage.settings import Settings
from dentpipe.tasks.registry import get_rules
from dentpipe.urls import get_patient_url

type ScanFindings = list[tuple[str, QualityFinding]]
"""Each finding with the short hash of its scan."""

with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
    PATIENT_CHECKS = [
        dg.AssetCheckSpec(
            check.value, asset=QUALITY_STEP, description=text, partitions_def=PATIENT_PARTITIONS
        )
        for check, text in CHECK_DESCRIPTIONS.items()
    ]


def list_findings(statuses: Sequence[ScanStatus], settings: Settings) -> ScanFindings:
    return [
        (status.scan.record.content_hash[:SHORT_HASH_LENGTH], finding)
        for status in statuses
        if (result := status.results.get(QUALITY_STEP)) and result.is_done
        for finding in parse_findings(result.read_summary(), settings)
    ]


def build_findings_table(findings: ScanFindings) -> dg.TableMetadataValue:
    rows = [
        {"scan": scan, "outcome": "failed" if finding.failed else "note", "finding": finding.message}
        for scan, finding in findings
    ]
    return build_table(rows)


def build_check_results(patient: str, findings: ScanFindings) -> Iterator[dg.AssetCheckResult]:
    rules, review_url = get_rules(), dg.MetadataValue.url(get_patient_url(patient))
    for check in QualityCheck:
        check_findings = [(scan, finding) for scan, finding in findings if rules[finding.rule] == check]
        metadata: dict[str, Any] = {"findings": build_findings_table(check_findings), "review": review_url}
        yield dg.AssetCheckResult(
            asset_key=QUALITY_STEP,
            check_name=check.value,
            passed=not any(finding.failed for _, finding in check_findings),
            severity=dg.AssetCheckSeverity.WARN,
            description=" ".join(finding.message for _, finding in check_findings) or None,
            metadata=metadata if check_findings else None,
        )
