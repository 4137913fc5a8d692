"""The Models page: evaluations, versions and the promotion history."""

from collections.abc import Mapping
from typing import Any

from dentpipe.dashboard import charts
from dentpipe.dashboard.charts import BLUE, DARK_GRAY, GRAY, RED, TEAL, Figure, build_axis, build_figure
from dentpipe.dashboard.marts import Marts, Row
from dentpipe.pipeline.pretrained import list_pretrained_updates

MAX_EVALUATIONS = 12


def build_context(marts: Marts, query_params: Mapping[str, str]) -> dict[str, Any]:
    evaluations = marts.fetch_rows("""
        from evaluations semi join model_versions as v
        on v.model = evaluations.model and v.model_version in (challenger_version, champion_version)
        order by evaluated_at desc
    """)
    matching_rows = (row for row in evaluations if row["evaluation_id"] == query_params.get("evaluation"))
    selected_row = next(matching_rows, evaluations[0] if evaluations else None)
    subgroups = marts.fetch_rows(
        """from comparisons where gated and evaluation_id = ?
        order by dimension != 'overall', dimension, subgroup""",
        selected_row and selected_row["evaluation_id"],
    )
    return {
        "pretrained_updates": list_pretrained_updates(marts.home),
        "versions": marts.fetch_rows("from model_versions order by model, model_version desc"),
        "evaluations": evaluations[:MAX_EVALUATIONS],
        "selected": selected_row,
        "means": _plot_means(subgroups) if subgroups else None,
        "differences": _plot_differences(subgroups) if subgroups else None,
        "history": marts.fetch_rows("""
            from promotions semi join model_versions as v
            on v.model = promotions.model and v.model_version in (from_version, to_version)
            order by changed_at desc, number desc limit 100
        """),
    }


def _plot_means(subgroups: list[Row]) -> Figure:
    traces, main_metric = [], subgroups[0]["metric"]
    for role, color, offset in (("champion", GRAY, -0.14), ("challenger", BLUE, 0.14)):
        trace = _build_trace(dict(enumerate(subgroups)), f"{role}_mean", color, offset)
        traces.append(trace | {"name": f"{role}, version {subgroups[0][f'{role}_version']}"})
    labels = []
    for row in subgroups:
        name = "All" if row["dimension"] == "overall" else f"{row['dimension']}: {row['subgroup']}"
        metric_suffix = "" if row["metric"] == main_metric else f", {row['metric']}"
        labels.append(charts.escape_label(f"{name}{metric_suffix} ({row['patients']:,})"))
    y_axis = {"tickvals": list(range(len(subgroups))), "ticktext": labels}
    return _build_forest_plot(traces, len(subgroups), build_axis(main_metric, showgrid=True), y_axis)


def _plot_differences(subgroups: list[Row]) -> Figure:
    traces = []
    for name, color in (("better", TEAL), ("unclear", DARK_GRAY), ("worse", RED)):
        rows = {index: row for index, row in enumerate(subgroups) if _classify_difference(row) == name}
        traces.append(_build_trace(rows, "difference", color) | {"name": name})
    x_axis = build_axis("challenger minus champion", showgrid=True, zeroline=True, zerolinecolor=GRAY)
    y_axis = {"showticklabels": False, "dtick": 1}
    return _build_forest_plot(traces, len(subgroups), x_axis | {"rangemode": "tozero"}, y_axis)


def _classify_difference(row: Row) -> str:
    if (row["difference_low"] or 0) > 0:
        return "better"
    return "worse" if (row["difference_high"] or 0) < 0 else "unclear"


def _build_trace(rows: dict[int, Row], column: str, color: str, offset: float = 0) -> dict[str, Any]:
    """Return the points and confidence intervals of `column`. The keys of `rows` are y positions."""
    prefix = column.removesuffix("_mean")
    x, lows, highs = (
        [row[name] for row in rows.values()] for name in (column, f"{prefix}_low", f"{prefix}_high")
    )
    style = {"mode": "markers", "marker": {"color": color, "size": 9}, "hovertemplate": "%{x:.3f}"}
    error_bars = charts.build_error_bars(x, lows, highs, color)
    return {"x": x, "y": [index + offset for index in rows], "error_x": error_bars} | style


def _build_forest_plot(traces: list[dict], row_count: int, x: dict, y: dict) -> Figure:
    y, margin = y | {"range": [row_count - 0.5, -0.5]}, {"l": 4, "r": 8, "t": 36, "b": 48}
    return build_figure(traces, 100 + 38 * row_count, x=x, y=y, showlegend=True, margin=margin)
