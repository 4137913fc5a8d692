"""The Drift page: one site's batches over time, each compared with its reference batch."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from dentpipe.dashboard import charts
from dentpipe.dashboard.charts import BLACK, GRAY, RED, TEAL, Figure, build_error_bars, build_figure
from dentpipe.dashboard.marts import Marts, Row
from dentpipe.formatting import pluralize
from dentpipe.quality.drift import MIN_BATCH_SIZE
from dentpipe.quality.measures import MEASURES
from dentpipe.storage.files import compute_fingerprint
from dentpipe.warehouse.batches import DriftSource, read_reference_resets

MAX_BATCHES = 40
STATE_COLORS = {"reference": BLACK, "steady": TEAL, "drifted": RED, "not compared": GRAY}


def list_sites(marts: Marts) -> list[Row]:
    """Return a row for each site and modality, those that drifted first."""
    return marts.fetch_rows("""
        select site, kind, bool_or(drifted) as drifted from drift semi join measures using (batch_id)
        group by all order by drifted desc, site, kind
    """)


def build_context(marts: Marts, query_params: Mapping[str, str]) -> dict[str, Any]:
    sites = list_sites(marts)
    if not sites:
        return {"sites": [], "min_batch_size": MIN_BATCH_SIZE}
    requested_key = (query_params.get("site"), query_params.get("kind"))
    selected_site = next((site for site in sites if (site["site"], site["kind"]) == requested_key), sites[0])
    rows = marts.fetch_rows(
        f"""with batches as (
            select batch_id, reference_id, began_at, list(distinct cohort order by cohort) as cohorts
            from measures join (select distinct batch_id, reference_id, site, kind, began_at from drift)
            using (batch_id) where site = ? and kind = ?
            group by all order by began_at desc limit {MAX_BATCHES}
        )
        select drift.*, batches.cohorts from drift left join batches using (batch_id)
        where batch_id in (select batch_id from batches union select reference_id from batches)
        order by drift.began_at, batch_id""",
        selected_site["site"],
        selected_site["kind"],
    )
    batch_rows, rows_by_measure, resets = (
        defaultdict(list),
        defaultdict(list),
        read_reference_resets(marts.home),
    )
    for row in rows:
        batch_rows[row["batch_id"]].append(row)
        rows_by_measure[row["measure"]].append(row)
    numbers = {batch_id: number for number, batch_id in enumerate(batch_rows, 1)}
    panels = [
        {
            "measure": measure,
            "drifted": any(row["drifted"] for row in rows),
            "figure": _plot_measure(rows, numbers),
        }
        for name, measure in MEASURES.items()
        if (rows := rows_by_measure[name])
    ]
    return {
        "sites": sites,
        "selected": selected_site,
        "min_batch_size": MIN_BATCH_SIZE,
        "batches": [_summarize_batch(batch_rows[key], numbers[key], resets) for key in reversed(batch_rows)],
        "state_colors": STATE_COLORS,
        "panels": panels,
    }


def _summarize_batch(rows: list[Row], number: int, resets: dict[str, str]) -> Row:
    batch = rows[0]
    reset_at = resets.get(compute_fingerprint(DriftSource(batch["site"], batch["kind"], batch["scanner"])))
    return batch | {
        "number": number,
        "drifted_measures": [MEASURES[row["measure"]].title for row in rows if row["drifted"]],
        "is_pending_reference": reset_at == batch["began_at"].isoformat(timespec="milliseconds"),
    }


def _get_state(row: Row) -> str:
    if row["role"] == "compared":
        return "drifted" if row["drifted"] else "steady"
    return "reference" if row["role"] == "reference" else "not compared"


def _plot_measure(rows: list[Row], batch_numbers: dict[str, int]) -> Figure:
    traces = []
    for state, color in STATE_COLORS.items():
        if state_rows := [row for row in rows if _get_state(row) == state]:
            lows, medians, highs = map(list, zip(*(row["quartiles"] for row in state_rows), strict=True))
            points = {"x": [batch_numbers[row["batch_id"]] for row in state_rows], "y": medians}
            style = {"mode": "markers", "marker": {"color": color, "size": 9 if len(rows) < 15 else 6}}
            hover = {"hovertext": [_format_hover_text(row) for row in state_rows], "hoverinfo": "text"}
            traces.append(points | style | hover | {"error_y": build_error_bars(medians, lows, highs, color)})
    reference_bands = [
        {"type": "rect", "x0": x - 0.5, "x1": x + 0.5, "y0": reference[0], "y1": reference[2]}
        | {"layer": "below", "fillcolor": "rgba(13,138,126,0.12)", "line": {"width": 0}}
        for row in rows
        if (reference := row["reference_quartiles"]) and (x := batch_numbers[row["batch_id"]])
    ]
    tick_rows = rows[:: len(rows) // 5 + 1]
    x_axis = {
        "range": [0.5, len(batch_numbers) + 0.5],
        "tickvals": [batch_numbers[row["batch_id"]] for row in tick_rows],
        "ticktext": [f"#{batch_numbers[row['batch_id']]}<br>{row['began_at']:%-d %b}" for row in tick_rows],
        "tickangle": 0,
    }
    values = [value for row in rows for value in row["quartiles"]]
    padding = 0.15 * (max(values) - min(values)) or 0.1 * abs(values[0]) or 1
    y_axis = {"nticks": 5, "range": [min(values) - padding, max(values) + padding]}
    return build_figure(traces, 170, x=x_axis, y=y_axis, shapes=reference_bands)


def _format_hover_text(row: Row) -> str:
    scanner = charts.escape_label(row["scanner"] or "scanner not named")
    lines = [f"{pluralize(row['scans'], 'scan')}, {scanner}", f"Median {row['quartiles'][1]:.4g}"]
    if row["role"] == "compared":
        lines.append(f"Distance {row['distance']:.2f}; the limit is {row['distance_limit']:.2f}")
    return "<br>".join(lines)
