"""HTML rendering, for the server and for the report."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import plotly
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from dentpipe import urls
from dentpipe.dashboard.marts import FILTER_NAMES, Marts, open_marts
from dentpipe.dashboard.pages import accuracy, cohorts, drift, models, patients, review, teeth
from dentpipe.formatting import pluralize
from dentpipe.storage.home import Home


class Page(NamedTuple):
    path: str
    title: str
    build_context: Callable[[Marts, Mapping[str, str]], dict[str, Any]]
    has_figures: bool = True


STATIC_DIRECTORY = Path(__file__).with_name("static")
PLOTLY_SCRIPT = Path(plotly.__file__).with_name("package_data") / "plotly.min.js"
PAGES = {
    "cohorts": Page("/", "Cohorts", cohorts.build_context),
    "review": Page("/review", "Review queue", review.build_context, has_figures=False),
    "patients": Page("/patients", "Patients", patients.build_context, has_figures=False),
    "accuracy": Page("/accuracy", "Accuracy", accuracy.build_context),
    "drift": Page("/drift", "Drift", drift.build_context),
    "teeth": Page("/teeth", "Teeth and caries", teeth.build_context),
    "models": Page("/models", "Models", models.build_context),
}

_TEMPLATES = Environment(
    loader=PackageLoader("dentpipe.dashboard"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.globals |= {"pages": PAGES, "urls": urls, "modality_titles": {"cbct": "CBCT", "xray": "X-ray"}}
_TEMPLATES.filters |= {
    "format_code": lambda text: Markup(re.sub("`(.*?)`", r"<code>\1</code>", str(escape(text)))),
    "format_count": "{:,}".format,
    "format_score": lambda value: "\N{EN DASH}" if value is None else f"{value:.3f}",
    "format_time": lambda time: f"{datetime.fromisoformat(str(time)).astimezone(UTC):%Y-%m-%d %H:%M}",
    "pluralize": pluralize,
}


def build_url(query_params: Mapping[str, str], path: str, **params: object) -> str:
    """Return `path` with `params` and the filters in `query_params`. Empty values are omitted."""
    query = {name: query_params.get(name) for name in FILTER_NAMES} | params
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}".rstrip("?")


def render_template(name: str, query_params: Mapping[str, str], /, **context: Any) -> str:
    template = _TEMPLATES.get_template(f"{name}.html")
    return template.render(context, query_params=query_params, build_url=partial(build_url, query_params))


def render_page(home: Home, name: str, query_params: Mapping[str, str]) -> str:
    with open_marts(home, query_params) as marts:
        context = PAGES[name].build_context(marts, query_params)
        champions = marts.fetch_rows("from model_versions where role = 'champion'")
        context["is_non_champion"] = "version" in marts.filters and not champions
        context |= {"filter_options": marts.filter_options, "has_figures": PAGES[name].has_figures}
        return render_template("page", query_params, page=name, built_at=_get_build_time(home), **context)


def render_report(home: Home, query_params: Mapping[str, str]) -> str:
    """Return every figure as one self-contained HTML file, without pseudonyms or images of scans."""
    with open_marts(home, query_params) as marts:
        page_params: dict[str, list[Any]] = {
            "cohorts": [{}],
            "teeth": [{}],
            "accuracy": [{"model": model} for model in accuracy.list_scored_models(marts)] or [{}],
            "drift": drift.list_sites(marts) or [{}],
            "models": [{}],
        }
        render_section = partial(render_template, is_report=True)
        sections = {
            name: [
                render_section(f"pages/{name}", query_params, **PAGES[name].build_context(marts, params))
                for params in variants
            ]
            for name, variants in page_params.items()
        }
    return render_template(
        "report",
        query_params,
        sections=sections,
        built_at=_get_build_time(home),
        style=(STATIC_DIRECTORY / "style.css").read_text("utf-8"),
        scripts=[path.read_text("utf-8") for path in (PLOTLY_SCRIPT, STATIC_DIRECTORY / "figures.js")],
    )


def _get_build_time(home: Home) -> datetime:
    return datetime.fromtimestamp(home.warehouse_path.stat().st_mtime, UTC)
