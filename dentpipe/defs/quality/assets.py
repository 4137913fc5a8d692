"""The `cohort_health` asset. Each of its checks fails until its problems are resolved or dismissed."""

import sys
from typing import Any

import dagster as dg

from dentpipe.defs.constants import COHORT_HEALTH, WAREHOUSE_PREFIX
from dentpipe.defs.execution import define_job, execute_job, resolve_job
from dentpipe.defs.metadata import build_table
from dentpipe.defs.resources import HomeResource
from dentpipe.monitoring import reporting, webhook
from dentpipe.monitoring.cohort import CHECKS, list_open_problems
from dentpipe.monitoring.problems import Problem
from dentpipe.storage.home import Home
from dentpipe.urls import get_patient_url, get_service_url

MAX_ROWS, MAX_LINKS = 200, 50
_MARTS = ("scans", "quarantine", "scores", "findings", "measures", "drift")


@dg.asset(
    name=COHORT_HEALTH,
    group_name="qa",
    deps=[dg.AssetKey([WAREHOUSE_PREFIX, mart]) for mart in _MARTS],
    kinds={"duckdb"},
    code_version="1",
    check_specs=[
        dg.AssetCheckSpec(name, asset=COHORT_HEALTH, description=check.description)
        for name, check in CHECKS.items()
    ],
)
def cohort_health(context: dg.AssetExecutionContext, home: HomeResource) -> dg.MaterializeResult:
    """The open QA problems. Each failed check lists its patients and a remediation."""
    problems = list_open_problems(home.open())
    metadata: dict[str, Any] = {"problems": len(problems), "dashboard": _build_link("")}
    if error := webhook.send_new_problems(home.open(), reporting.TOPIC, problems):
        context.log.warning(error)
        print(error, file=sys.stderr)
        metadata["webhook"] = error
    reporting.mark_reported(home.open(), problems)
    results = [_build_result(name, problems) for name in CHECKS]
    return dg.MaterializeResult(metadata=metadata, check_results=results)


def _build_result(name: str, all_problems: list[Problem]) -> dg.AssetCheckResult:
    problems = [problem for problem in all_problems if problem.check == name]
    patients = list(dict.fromkeys(patient for problem in problems for patient in problem.patients))
    metadata: dict[str, Any] = {"problems": len(problems), "patients": len(patients)}
    if problems:
        metadata["details"] = build_table([_build_row(problem) for problem in problems[:MAX_ROWS]])
        metadata["dashboard"] = _build_link("/review" if name == "failed_checks" else problems[0].page)
    if patients:
        links = [f"- [{patient}]({get_patient_url(patient)})" for patient in patients[:MAX_LINKS]]
        metadata["patient pages"] = dg.MetadataValue.md("\n".join(links))
    hint = CHECKS[name].remediation if problems else None
    return dg.AssetCheckResult(check_name=name, passed=not problems, description=hint, metadata=metadata)


def _build_row(problem: Problem) -> dict[str, str]:
    omitted_count = len(problem.patients) - MAX_LINKS
    patients = " ".join(problem.patients[:MAX_LINKS]) + f" and {omitted_count} more" * (omitted_count > 0)
    return {"where": problem.where, "problem": problem.message, "patients": patients}


def _build_link(path: str) -> dg.UrlMetadataValue:
    return dg.MetadataValue.url(get_service_url("dashboard") + path)


cohort_checks_job = define_job("check_cohorts", cohort_health, "Run the cohort checks; notify the webhook.")


def check_cohorts(home: Home, instance: dg.DagsterInstance) -> None:
    execute_job(resolve_job(home, cohort_checks_job, cohort_health), instance)
