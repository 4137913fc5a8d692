"""The Cohorts page: the cohort checks, and scan counts by cohort and state."""

from collections.abc import Mapping
from typing import Any

from dentpipe.dashboard import charts
from dentpipe.dashboard.charts import AMBER, GRAY, RED, TEAL, Figure, build_axis, build_figure
from dentpipe.dashboard.marts import Marts, Row
from dentpipe.monitoring.cohort import CHECKS, find_problems
from dentpipe.monitoring.problems import read_dismissals

STATE_COLORS = {"processed": TEAL, "waiting": GRAY, "quarantined": AMBER, "failed": RED}
UNIT_SECONDS = {"minute": 60, "hour": 3600, "day": 86400, "week": 604800}


def build_context(marts: Marts, _: Mapping[str, str]) -> dict[str, Any]:
    cohorts = marts.fetch_rows("""
        select
            cohort,
            count(distinct patient_id) filter (is_stored) as patients,
            count(*) as arrived,
            count(*) filter (state = 'done') as processed,
            count(*) filter (state in ('new', 'stale')) as waiting,
            count(*) filter (state = 'quarantined') as quarantined,
            count(*) filter (state = 'failed') as failed,
            count(*) filter (len(label_kinds) > 0) as labelled,
            count(review) as reviewed
        from (
            select *, true as is_stored from scans
            union all by name
            select cohort, 'quarantined' as state from quarantine
            where step = 'intake' and subject = 'scan'
        )
        group by cohort order by arrived desc, cohort
    """)
    total_columns = ("arrived", "processed", "waiting", "quarantined", "labelled", "reviewed")
    return {
        "check_results": _list_check_results(marts),
        "totals": {name: sum(row[name] for row in cohorts) for name in total_columns},
        "cohorts": cohorts,
        "states": _plot_states(cohorts[: charts.MAX_COHORTS]),
        "throughput": _plot_throughput(marts),
        "rejections": marts.fetch_rows("""
            select reason, remedy, subject, count(*) as files,
                list(distinct cohort order by cohort) as cohorts
            from quarantine group by all order by files desc, reason limit 50
        """),
    }


def _list_check_results(marts: Marts) -> list[Row]:
    dismissals, cohort = read_dismissals(marts.home), marts.filters.get("cohort")
    sites = marts.fetch_column("select distinct site from scans")
    results: dict[str, Row] = {
        name: {"name": name, "check": check, "open": [], "dismissed": []} for name, check in CHECKS.items()
    }
    for problem in find_problems(marts.home):
        if not cohort or problem.where in (sites if problem.check == "drift" else [cohort]):
            results[problem.check]["dismissed" if problem.id in dismissals else "open"].append(problem)
    return list(results.values())


def _plot_states(cohorts: list[Row]) -> Figure | None:
    cohort_labels = [charts.escape_label(row["cohort"]) for row in cohorts]
    style = {"type": "bar", "orientation": "h", "y": cohort_labels, "hovertemplate": "%{x}"}
    traces = [
        style | {"name": state, "x": [row[state] for row in cohorts], "marker": {"color": color}}
        for state, color in STATE_COLORS.items()
        if any(row[state] for row in cohorts)
    ]
    layout = {"barmode": "stack", "bargap": 0.45, "showlegend": True, "hovermode": "y unified"}
    x_axis = build_axis("scans", showgrid=True)
    return build_figure(traces, 260, x=x_axis, y=charts.CATEGORY_AXIS, **layout) if traces else None


def _plot_throughput(marts: Marts) -> Figure | None:
    (span_seconds,) = marts.fetch_column(
        "select epoch(greatest(max(arrived_at), max(processed_at)) - min(arrived_at)) from scans"
    )
    if span_seconds is None:
        return None
    unit = next((unit for unit, seconds in UNIT_SECONDS.items() if span_seconds < 90 * seconds), "week")
    traces, width_ms = [], 400 * UNIT_SECONDS[unit]
    for name, color in (("arrived", GRAY), ("processed", TEAL)):
        counts = marts.fetch_row(f"""
            select list(strftime(time, '%Y-%m-%d %H:%M')) as x, list(scans) as y
            from (select date_trunc('{unit}', {name}_at) as time, count(*) as scans from scans group by 1)
            where time is not null
        """)
        bar_geometry = {"width": width_ms, "offset": -width_ms * (name == "arrived")}
        traces.append({"type": "bar", "name": name, "marker": {"color": color}} | counts | bar_geometry)
    x_axis, y_axis = build_axis("UTC", type="date"), build_axis(f"scans per {unit}")
    return build_figure(traces, 260, x=x_axis, y=y_axis, showlegend=True)
