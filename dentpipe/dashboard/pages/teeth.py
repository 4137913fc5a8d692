"""The "Teeth and caries" page: the predictions, aggregated per tooth and per cohort."""

from collections.abc import Mapping
from typing import Any

from dentpipe.dashboard import charts
from dentpipe.dashboard.charts import RED, Figure, build_axis, build_figure
from dentpipe.dashboard.dental_chart import CARIES_COLORS, PRESENCE_COLORS, ToothValue, build_dental_chart
from dentpipe.dashboard.marts import Marts, Row
from dentpipe.formatting import pluralize


def build_context(marts: Marts, _: Mapping[str, str]) -> dict[str, Any]:
    presence_rows = marts.fetch_rows("""
        with full_scans as (
            select scan_id from scans
            where teeth > 0 and (kind = 'cbct' or view = 'panoramic') and review is distinct from 'rejected'
        )
        select fdi, count(*) as positives, (select count(*) from full_scans) as total
        from teeth join full_scans using (scan_id) where fdi is not null group by fdi
    """)
    caries = marts.fetch_rows("""
        select fdi, count(carious_teeth.fdi) as positives, count(*) as total
        from teeth
        semi join (from scans where lesions is not null and review is distinct from 'rejected')
            using (scan_id)
        left join (select distinct scan_id, fdi from lesions) as carious_teeth using (scan_id, fdi)
        where fdi is not null group by fdi
    """)
    cohort_rows = marts.fetch_rows(f"""
        select cohort, count(*) as scans, avg((lesions > 0)::int) as fraction
        from scans where lesions is not null and review is distinct from 'rejected'
        group by cohort order by scans desc, cohort limit {charts.MAX_COHORTS}
    """)
    max_fraction = max([0.2, *(row["positives"] / row["total"] for row in caries)])
    return {
        "caries": build_dental_chart(_to_fractions(caries, "tooth", "teeth"), CARIES_COLORS, 0, max_fraction),
        "presence": build_dental_chart(_to_fractions(presence_rows, "scan"), PRESENCE_COLORS, 0, 1),
        "by_cohort": _plot_per_cohort(cohort_rows) if cohort_rows else None,
    }


def _to_fractions(rows: list[Row], *unit: str) -> dict[int, ToothValue]:
    return {
        fdi: ToothValue(count / total, f"{count / total:.0%}", f"{count:,} of {pluralize(total, *unit)}")
        for fdi, count, total in map(dict.values, rows)
    }


def _plot_per_cohort(rows: list[Row]) -> Figure:
    trace = {"type": "bar", "orientation": "h", "marker": {"color": RED}, "hoverinfo": "skip"} | {
        "x": [row["fraction"] for row in rows],
        "y": [charts.escape_label(row["cohort"]) for row in rows],
        "text": [f"{row['fraction']:.0%} of {row['scans']:,}" for row in rows],
    }
    x_axis = build_axis("X-rays with a lesion", range=[0, 1], tickformat=".0%", showgrid=True)
    return build_figure([trace], 70 + 36 * len(rows), x=x_axis, y=charts.CATEGORY_AXIS, bargap=0.35)
