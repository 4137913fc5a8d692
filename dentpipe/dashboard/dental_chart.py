"""A dental chart: the teeth as seen facing the patient, each colored by a value."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from plotly.colors import sample_colorscale, unlabel_rgb

from dentpipe.dashboard.charts import BLACK, DARK_GRAY, GRAY, Figure, build_figure
from dentpipe.teeth.fdi import PERMANENT_ARCH, PRIMARY_ARCH, Jaw, ToothType, get_tooth_type, is_primary

SCORE_COLORS = ["#cf3a3a", "#ee9a4d", "#f6e3a1", "#8fd0c0", "#0d8a7e"]
PRESENCE_COLORS = ["#f1f5f7", "#8fd0c0", "#0d8a7e"]
CARIES_COLORS = ["#fdf6ee", "#f5b971", "#cf3a3a"]
TOOTH_GAP, ROW_HEIGHT = 0.09, 3.2

_HALF_OUTLINES = {
    ToothType.INCISOR: [(0, 0), (0.36, 0), (0.4, 0.08), (0.37, 0.5), (0.23, 0.8), (0.17, 1.4), (0, 2.05)],
    ToothType.CANINE: [(0, -0.06), (0.42, 0.2), (0.41, 0.55), (0.26, 0.85), (0.19, 1.6), (0, 2.3)],
    ToothType.PREMOLAR: [(0, -0.03), (0.43, 0.1), (0.44, 0.5), (0.26, 0.78), (0.19, 1.45), (0, 2.05)],
    ToothType.MOLAR: [
        *[(0, 0.12), (0.28, -0.05), (0.6, 0.06), (0.61, 0.5), (0.44, 0.78), (0.5, 1.3), (0.36, 1.9)],
        *[(0.2, 1.6), (0.13, 1.15), (0, 1.0)],
    ],
}
"""(x, y) vertices of one side, from the center of the occlusal edge to the apex."""


class ToothValue(NamedTuple):
    value: float
    label: str
    hover_text: str


def build_dental_chart(
    values: Mapping[int, ToothValue], colors: list[str], low: float, high: float
) -> Figure | None:
    """Map `low`..`high` to `colors`. Primary teeth get two outer rows if `values` has any."""
    if not values:
        return None
    dentitions = [PERMANENT_ARCH, PRIMARY_ARCH] if any(map(is_primary, values)) else [PERMANENT_ARCH]
    traces, captions = [], [(-8.9, 0.0, "R", GRAY), (8.9, 0.0, "L", GRAY)]
    for fdi, center, direction, offset in _iter_positions(dentitions):
        tooth, fill_color = values.get(fdi), "rgb(255, 255, 255)"
        if tooth:
            (fill_color,) = sample_colorscale(
                colors, [float(np.clip((tooth.value - low) / (high - low), 0, 1))]
            )
            is_dark = np.dot(unlabel_rgb(fill_color), [0.3, 0.6, 0.1]) < 135
            captions.append((center, direction * (offset + 0.5), tooth.label, "white" if is_dark else BLACK))
        captions.append((center, direction * (offset + 2.5), f"<b>{fdi}</b>", DARK_GRAY))
        x, y = _compute_outline(fdi).T
        traces.append(_build_trace(fdi, center + x, direction * (offset + y + 0.13), fill_color, tooth))
    x, y, texts, text_colors = map(list, zip(*captions, strict=True))
    style = {"mode": "text", "textfont": {"color": text_colors}, "hoverinfo": "skip"}
    y_limit = ROW_HEIGHT * len(dentitions) - 0.5
    x_axis, y_axis = ({"visible": False, "range": [-limit, limit]} for limit in (9.1, y_limit))
    traces.append({"x": x, "y": y, "text": texts} | style)
    return build_figure(traces, round(115 * y_limit), x=x_axis, y=y_axis)


def _iter_positions(dentitions: list[Any]) -> Iterator[tuple[int, float, int, float]]:
    """Yield each tooth's FDI number, x center, y direction of its root, and its row's y offset."""
    for row_index, arches in enumerate(dentitions):
        for jaw, arch in arches.items():
            midline_index = len(arch) // 2
            for side, quadrant in ((-1, arch[midline_index - 1 :: -1]), (1, arch[midline_index:])):
                edge_x = 0.06
                for fdi in quadrant:
                    width = 2 * _compute_outline(fdi)[:, 0].max()
                    edge_x += TOOTH_GAP + width
                    yield (
                        fdi,
                        side * (edge_x - width / 2),
                        1 if jaw is Jaw.UPPER else -1,
                        row_index * ROW_HEIGHT,
                    )


def _build_trace(fdi: int, x: np.ndarray, y: np.ndarray, color: str, tooth: ToothValue | None) -> dict:
    return {
        "name": str(fdi),
        "x": x.round(3).tolist(),
        "y": y.round(3).tolist(),
        "mode": "lines",
        "fill": "toself",
        "fillcolor": color,
        "line": {"color": "rgba(23,37,47,0.3)", "width": 1, "dash": "solid" if tooth else "dot"},
        "text": f"Tooth {fdi}: {tooth.hover_text if tooth else 'no data'}",
        "hoveron": "fills",
        "hoverinfo": "text",
    }


def _compute_outline(fdi: int) -> np.ndarray:
    """Return a closed (N, 2) polygon, smoothed by three iterations of Chaikin's algorithm."""
    half_outline = np.array(_HALF_OUTLINES[get_tooth_type(fdi)])
    points = np.concatenate([half_outline, half_outline[-2:0:-1] * [-1, 1]])
    for _ in range(3):
        next_points = np.roll(points, -1, axis=0)
        points = np.stack([3 * points + next_points, points + 3 * next_points], 1).reshape(-1, 2) / 4
    return np.concatenate([points, points[:1]])
