"""Whether the current cohort problems have been reported to Dagster and the webhook."""

from dentpipe.monitoring import webhook
from dentpipe.monitoring.cohort import list_open_problems
from dentpipe.monitoring.problems import Problem
from dentpipe.storage.files import compute_fingerprint, read_json, write_json
from dentpipe.storage.home import Home
from dentpipe.urls import get_service_url

TOPIC = "cohorts"


def is_report_pending(home: Home) -> bool:
    """Problems can change without a new warehouse, through backlog age and dismissals."""
    if not home.warehouse_path.exists():
        return False
    problems = list_open_problems(home)
    has_changed = read_json(home.report_marker_path) != _compute_report_fingerprint(home, problems)
    return has_changed or webhook.is_delivery_pending(home, TOPIC, problems)


def mark_reported(home: Home, problems: list[Problem]) -> None:
    write_json(home.report_marker_path, _compute_report_fingerprint(home, problems))


def _compute_report_fingerprint(home: Home, problems: list[Problem]) -> str:
    """Includes the dashboard's URL, because the check results link to it."""
    ids = [problem.id for problem in problems]
    return compute_fingerprint(home.warehouse_path.stat().st_mtime_ns, get_service_url("dashboard"), ids)
