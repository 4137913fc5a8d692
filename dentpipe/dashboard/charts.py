"""The style that all figures share. A figure is Plotly JSON, built directly because `go.Figure` is slow."""

from html import escape
from typing import Any

type Figure = dict[str, Any]

TEAL, AMBER, RED, BLUE = "#0d8a7e", "#e09112", "#cf3a3a", "#3f6fd8"
BLACK, DARK_GRAY, GRAY, LIGHT_GRAY, OFF_WHITE = "#17252f", "#617380", "#aab7c1", "#e6ecf0", "#f1f5f7"
CATEGORY_AXIS = {"type": "category", "autorange": "reversed", "showgrid": False}
MAX_COHORTS = 12

_AXIS = {"fixedrange": True, "automargin": True, "gridcolor": LIGHT_GRAY, "zeroline": False}
_FONT_FAMILY = "Inter, system-ui, Segoe UI, Liberation Sans, sans-serif"
_LAYOUT = {
    "font": {"family": _FONT_FAMILY, "size": 12, "color": DARK_GRAY},
    "paper_bgcolor": "rgba(0,0,0,0)",
    "plot_bgcolor": "rgba(0,0,0,0)",
    "margin": {"l": 4, "r": 8, "t": 8, "b": 4},
    "showlegend": False,
    "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
    "hoverlabel": {"bgcolor": BLACK, "bordercolor": BLACK, "font": {"color": "white"}},
    "barcornerradius": 3,
}


def build_figure(traces: list[dict], height: int, *, x: Any = None, y: Any = None, **layout: Any) -> Figure:
    """Return a figure of `height` pixels. `x` and `y` override the options of the axes."""
    axis = _AXIS | {"ticklabelstandoff": 6}
    axes = {"xaxis": axis | {"showgrid": False} | (x or {}), "yaxis": axis | (y or {})}
    return {"data": traces, "layout": _LAYOUT | axes | layout | {"height": height}}


def build_axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title, "font": {"size": 12}, "standoff": 8}, **options}


def build_error_bars(values: list[float], lows: list[Any], highs: list[Any], color: str) -> dict[str, Any]:
    """Return error bars from `lows` to `highs`. A bound that is None is not drawn."""
    upper_errors = [None if high is None else high - value for value, high in zip(values, highs, strict=True)]
    lower_errors = [None if low is None else value - low for value, low in zip(values, lows, strict=True)]
    return {"array": upper_errors, "arrayminus": lower_errors, "color": color, "thickness": 2, "width": 0}


def escape_label(label: str) -> str:
    """Escape user input, in which Plotly would interpret HTML tags."""
    return escape(label, quote=False)
