"""The Accuracy page: one model's metrics against the ground truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dentpipe.dashboard import charts
from dentpipe.dashboard.charts import BLUE, OFF_WHITE, RED, TEAL, Figure, build_axis, build_figure
from dentpipe.dashboard.dental_chart import SCORE_COLORS, ToothValue, build_dental_chart
from dentpipe.dashboard.marts import Marts, Row
from dentpipe.evaluation.detection import Match, compute_confusion_matrix, list_confusion_numbers
from dentpipe.formatting import pluralize
from dentpipe.tasks.registry import get_task, get_tasks
from dentpipe.tasks.spec import TaskSpec
from dentpipe.tasks.teeth import TEETH_STEP

PER_TOOTH_METRICS = {"dice": "Dice", "identified": "Detected and numbered"}
BIN_COUNT, MAX_WORST_SCANS = 20, 10


def list_scored_models(marts: Marts) -> list[str]:
    scored_models = marts.fetch_column("select distinct model from scores")
    return [name for name in get_tasks() if name in scored_models]


def build_context(marts: Marts, query_params: Mapping[str, str]) -> dict[str, Any]:
    models = list_scored_models(marts)
    if not models:
        return {"models": []}
    task = get_task(query_params["model"] if query_params.get("model") in models else models[0])
    counts = marts.fetch_row(
        """select
            count(distinct scan_id) filter (seen) as seen,
            count(distinct scan_id) filter (not seen) as unseen,
            any_value(model_version) as version
        from scores where model = ?""",
        task.name,
    )
    in_training_set = bool(counts["seen"]) and (
        query_params.get("patients") == "seen" or not counts["unseen"]
    )
    marts.connection.execute("set variable model = ?", [task.name])
    marts.connection.execute(f"""
        create or replace temporary view selected_scores as
        from scores where model = getvariable('model') and seen = {in_training_set} and value is not null;
        create or replace temporary view selected_matches as
        from matches semi join selected_scores using (scan_id, model, model_version)
    """)
    means = _fetch_means(marts, task)
    main_metrics = [row for row in means if row["metric"] in [metric.name for metric in task.metrics[:2]]]
    scored_per_tooth = marts.fetch_column("select distinct metric from selected_scores where fdi > 0")
    tooth_metrics = {name: title for name, title in PER_TOOTH_METRICS.items() if name in scored_per_tooth}
    metric = next(
        (name for name in (query_params.get("metric"), *tooth_metrics) if name in tooth_metrics), ""
    )
    numbers_teeth = task.output_step.name == TEETH_STEP
    return {
        "models": models,
        "model": task.name,
        "objects": task.output_step.table.name if task.output_step.table else "objects",
        "numbers_teeth": numbers_teeth,
        "counts": counts,
        "in_training_set": in_training_set,
        "means": means,
        "main_metrics": main_metrics,
        "tooth_metrics": tooth_metrics,
        "metric": metric,
        "chart": _plot_per_tooth(marts, metric),
        "distribution": _plot_histogram(marts, main_metrics),
        "by_cohort": _plot_per_cohort(marts, main_metrics[0]) if main_metrics else None,
        "curve": _plot_precision_recall(marts),
        "confusion": _plot_confusion_matrix(marts) if numbers_teeth else None,
        "worst_scans": _fetch_worst_scans(marts, [row["metric"] for row in main_metrics]),
    }


def _fetch_means(marts: Marts, task: TaskSpec) -> list[Row]:
    rows = marts.fetch_rows("""
        select metric, avg(value) as mean, count(*) as scans from selected_scores where fdi is null group by 1
    """)
    return [row | {"title": m.title} for m in task.metrics for row in rows if row["metric"] == m.name]


def _plot_per_tooth(marts: Marts, metric: str) -> Figure | None:
    sql = "select fdi, avg(value), count(*) from selected_scores where metric = ? and fdi > 0 group by 1"
    tooth_values = {}
    for fdi, mean, tooth_count in map(dict.values, marts.fetch_rows(sql, metric)):
        hover_text = f"{PER_TOOTH_METRICS[metric]} {mean:.3f} over {pluralize(tooth_count, 'tooth', 'teeth')}"
        tooth_values[fdi] = ToothValue(mean, f"{mean:.2f}", hover_text)
    return build_dental_chart(tooth_values, SCORE_COLORS, 0.5, 1)


def _plot_histogram(marts: Marts, metrics: list[Row]) -> Figure | None:
    traces = []
    for metric, color in zip(metrics, (TEAL, BLUE), strict=False):
        histogram = marts.fetch_row(
            f"""select list((bin + 0.5) / {BIN_COUNT}) as x, list(scans) as y from (
                select least(floor(value * {BIN_COUNT}), {BIN_COUNT - 1}) as bin, count(*) as scans
                from selected_scores where metric = ? and fdi is null group by bin
            )""",
            metric["metric"],
        )
        bar_geometry = {"width": 0.42 / BIN_COUNT, "offset": -0.42 / BIN_COUNT * (color == TEAL)}
        style = {"name": metric["title"], "marker": {"color": color}, "hovertemplate": "Scans: %{y}"}
        traces.append({"type": "bar"} | style | histogram | bar_geometry)
    x_axis, y_axis = build_axis("score", range=[0, 1]), build_axis("scans")
    return build_figure(traces, 260, x=x_axis, y=y_axis, showlegend=True) if traces else None


def _plot_per_cohort(marts: Marts, metric: Row) -> Figure:
    rows = marts.fetch_rows(
        f"""select cohort, count(*) as scans, quantile_cont(value, [0, 0.25, 0.5, 0.75, 1]) as quantiles
        from selected_scores where metric = ? and fdi is null
        group by cohort order by scans desc, cohort limit {charts.MAX_COHORTS}""",
        metric["metric"],
    )
    quantile_names = ("lowerfence", "q1", "median", "q3", "upperfence")
    box_stats = {name: [row["quantiles"][index] for row in rows] for index, name in enumerate(quantile_names)}
    box_stats["y"] = [f"{charts.escape_label(row['cohort'])} ({row['scans']:,})" for row in rows]
    style = {"type": "box", "orientation": "h", "line": {"color": TEAL, "width": 1.5}, "hoverinfo": "x"}
    x_axis = build_axis(metric["title"], range=[-0.02, 1.02], showgrid=True, hoverformat=".3f")
    return build_figure([style | box_stats], 260, x=x_axis, y=charts.CATEGORY_AXIS, boxgap=0.55)


def _plot_precision_recall(marts: Marts) -> Figure | None:
    """Pool the selected scans, with confidence rounded to three decimals."""
    rows = marts.fetch_rows("""
        with thresholds as (
            select round(confidence, 3) as confidence, count(*) as positives, count_if(is_real) as hits
            from selected_matches where confidence is not null group by 1
        )
        select
            confidence,
            sum(hits) over above / sum(positives) over above as precision,
            sum(hits) over above / greatest((select count_if(is_real) from selected_matches), 1) as recall
        from thresholds window above as (order by confidence desc) order by confidence desc
    """)
    if not rows:
        return None
    rows = [rows[0] | {"recall": 0}, *rows]
    trace = {
        "x": [row["recall"] for row in rows],
        "y": [row["precision"] for row in rows],
        "customdata": [row["confidence"] for row in rows],
        "mode": "lines",
        "line": {"color": TEAL, "width": 2, "shape": "vh"},
        "fill": "tozeroy",
        "fillcolor": "rgba(13,138,126,0.08)",
        "hovertemplate": "From confidence %{customdata}: precision %{y:.3f}, recall %{x:.3f}<extra></extra>",
    }
    x, y = build_axis("recall", range=[0, 1], showgrid=True), build_axis("precision", range=[0, 1.02])
    return build_figure([trace], 440, x=x, y=y)


def _plot_confusion_matrix(marts: Marts) -> Figure | None:
    rows = marts.fetch_rows("""
        select predicted_fdi, true_fdi, count(*) from selected_matches
        where coalesce(true_fdi, predicted_fdi) is not null group by all
    """)
    if not rows:
        return None
    matches = []
    for predicted_fdi, true_fdi, match_count in map(dict.values, rows):
        matches += [Match(confidence=None, real=True, predicted=predicted_fdi, truth=true_fdi)] * match_count
    matrix, names = compute_confusion_matrix(matches), [*map(str, list_confusion_numbers(matches)), "none"]
    # A log scale keeps a single error visible. Off-diagonal cells are negative, and so red.
    z_values = np.log1p(matrix) * (2 * np.eye(len(matrix)) - 1) / np.log1p(matrix.max())
    trace = {"type": "heatmap", "x": names, "y": names, "z": z_values.tolist(), "customdata": matrix.tolist()}
    trace |= {"zmin": -1, "zmax": 1, "showscale": False, "xgap": 1, "ygap": 1}
    trace["colorscale"] = [[0, RED], [0.48, "#f6c9c4"], [0.5, OFF_WHITE], [0.52, "#c5e6df"], [1, TEAL]]
    trace["hovertemplate"] = "True %{y}, predicted %{x}: %{customdata}<extra></extra>"
    axis = charts.CATEGORY_AXIS | {"dtick": 1, "tickfont": {"size": 9}, "ticklabelstandoff": 2}
    x_axis = build_axis("predicted", **axis | {"autorange": True})
    return build_figure([trace], 440, x=x_axis, y=build_axis("true", **axis))


def _fetch_worst_scans(marts: Marts, metrics: list[str]) -> list[Row]:
    return marts.fetch_rows(
        f"""select scan_id, patient_id, cohort, map(list(metric), list(value)) as scores
        from selected_scores where fdi is null and list_contains(?::varchar[], metric)
        group by all order by avg(value), count(*) desc, scan_id limit {MAX_WORST_SCANS}""",
        metrics,
    )
