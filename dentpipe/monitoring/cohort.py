"""The cohort checks, which query the warehouse."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from dentpipe import warehouse
from dentpipe.formatting import pluralize
from dentpipe.monitoring.problems import Problem, read_dismissals
from dentpipe.quality.measures import MEASURES
from dentpipe.storage.home import Home
from dentpipe.storage.settings import Settings, read_settings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

ProblemFields = Iterator[dict[str, Any]]


def _find_failed_checks(connection: Connection, _: Settings) -> ProblemFields:
    for cohort, patient, scan, messages, rules in connection.sql("""
        select cohort, patient_id, scan_id, list(message order by message), list(rule order by rule)
        from findings where failed and not reviewed group by all order by all
    """).fetchall():
        yield _build_scan_problem(cohort, patient, scan, " ".join(messages), rules)


def _find_overdue_scans(connection: Connection, settings: Settings) -> ProblemFields:
    cursor = connection.execute(
        """select cohort, patient_id, scan_id, state, error from scans
        where state = 'failed' or state = 'new' and epoch(now() - arrived_at) > 3600 * ? order by all""",
        [settings.backlog_hours],
    )
    for cohort, patient, scan, state, error in cursor.fetchall():
        message = f"It failed: {error}" if error else f"It has waited over {settings.backlog_hours:g} h."
        yield _build_scan_problem(cohort, patient, scan, message, state)


def _build_scan_problem(cohort: str, patient: str, scan: str, message: str, cause: object) -> dict[str, Any]:
    url = f"/patients/{patient}?scan={scan}"
    return {"where": cohort, "message": message, "patients": [patient], "page": url, "cause": [scan, cause]}


def _find_high_quarantine_rates(connection: Connection, settings: Settings) -> ProblemFields:
    for cohort, record_ids, patients, total_count in connection.sql("""
        select
            cohort, list(quarantine_id order by quarantine_id), list(distinct patient_id order by patient_id),
            count(*) filter (step = 'intake') + (select count(*) from scans where cohort = rejections.cohort)
        from quarantine as rejections where subject = 'scan' group by cohort order by cohort
    """).fetchall():
        if (rate := len(record_ids) / total_count) > (max_rate := settings.quarantine_rate):
            yield {
                "where": cohort,
                "message": f"{len(record_ids):,} of {pluralize(total_count, 'scan')} "
                f"{'is' if len(record_ids) == 1 else 'are'} in quarantine: {rate:.0%}, over {max_rate:.0%}.",
                "patients": [patient for patient in patients if patient],
                "page": f"/?{urlencode({'cohort': cohort})}#quarantine",
                "cause": record_ids,
            }


def _find_low_accuracy(connection: Connection, settings: Settings) -> ProblemFields:
    for model, minimums in settings.accuracy.items():
        for metric, minimum in minimums.items():
            cursor = connection.execute(
                """select
                    cohort, model_version, count(*), avg(value),
                    list(patient_id order by value, patient_id) filter (value < $3)
                from scores
                where model = $1 and metric = $2 and fdi is null and not seen and value is not null
                group by cohort, model_version having avg(value) < $3 order by cohort""",
                [model, metric, minimum],
            )
            for cohort, version, scan_count, mean, patients in cursor.fetchall():
                yield {
                    "where": cohort,
                    "message": f"{model} version {version} has a mean {metric} of {mean:.2f}, "
                    f"under {minimum}, on {pluralize(scan_count, 'labelled scan')}.",
                    "patients": list(dict.fromkeys(patients)),
                    "page": f"/accuracy?{urlencode({'cohort': cohort, 'model': model})}",
                    "cause": [model, version, metric, scan_count],
                }


def _find_drifted_batches(connection: Connection, _: Settings) -> ProblemFields:
    for site, batch, reference, kind, scanner, scan_count, measures, patients in connection.sql("""
        select * exclude (began_at)
        from (
            select site, batch_id, reference_id, kind, scanner, scans, began_at,
                list(measure order by measure)
            from drift where drifted group by all
        )
        join (select batch_id, list(distinct patient_id order by patient_id) from measures group by all)
        using (batch_id) order by began_at desc, batch_id
    """).fetchall():
        scans = ("CBCT scans" if kind == "cbct" else "X-rays") + (f" from {scanner}" if scanner else "")
        titles = "; ".join(MEASURES[name].title.lower() for name in measures)
        yield {
            "where": site,
            "message": f"A batch of {scan_count} {scans} differs from the reference in: {titles}.",
            "patients": patients,
            "page": f"/drift?{urlencode({'site': site, 'kind': kind})}",
            "cause": [batch, reference],
        }


@dataclass(frozen=True)
class CohortCheck:
    title: str
    description: str
    remediation: str
    find_problems: Callable[[Connection, Settings], ProblemFields]
    can_dismiss: bool = True


CHECKS = {
    "failed_checks": CohortCheck(
        "Failed checks",
        "Every scan that failed a check has been reviewed.",
        "Accept, correct or reject each in the review queue.",
        _find_failed_checks,
        can_dismiss=False,
    ),
    "quarantine_rate": CohortCheck(
        "Quarantine rate",
        "No cohort has too many scans in quarantine.",
        "Fix the files that `dentpipe status --reidentify` lists, or dismiss it on the dashboard.",
        _find_high_quarantine_rates,
    ),
    "backlog_age": CohortCheck(
        "Backlog age",
        "No scan has failed, or has waited too long.",
        "See `dentpipe status`; `dentpipe run --retry` retries them.",
        _find_overdue_scans,
    ),
    "accuracy": CohortCheck(
        "Accuracy",
        "Each cohort's labelled scans, excluding training patients, reach the minimum scores.",
        "Check the worst cases' labels, train on the cohort, or dismiss it on the dashboard.",
        _find_low_accuracy,
    ),
    "drift": CohortCheck(
        "Drift",
        "Each batch of a site and scanner matches its reference, in images and in results.",
        "Ask the site what changed. Then make the batch the reference, or dismiss it, on the dashboard.",
        _find_drifted_batches,
    ),
}


def find_problems(home: Home) -> list[Problem]:
    """Return all problems, including dismissed ones."""
    settings = read_settings(home)
    with warehouse.connect(home) as connection:
        results = {name: check.find_problems(connection, settings) for name, check in CHECKS.items()}
        return [Problem(check=name, **fields) for name in results for fields in results[name]]


def list_open_problems(home: Home) -> list[Problem]:
    dismissals = read_dismissals(home)
    return [problem for problem in find_problems(home) if problem.id not in dismissals]
