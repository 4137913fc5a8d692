"""The dashboard's Flask application."""

import os
from functools import partial
from typing import Any

import duckdb
from flask import Flask, abort, current_app, redirect, request, send_file
from werkzeug import Response
from werkzeug.exceptions import NotFound

from dentpipe.dashboard.marts import NotFoundError, open_marts
from dentpipe.dashboard.pages import patient as patient_page
from dentpipe.dashboard.pages.review import iter_queue
from dentpipe.dashboard.render import PAGES, PLOTLY_SCRIPT, build_url, render_page, render_template
from dentpipe.dashboard.viewer import PLANES, CbctViewer, open_cbct_viewer
from dentpipe.errors import DentpipeError
from dentpipe.monitoring.cohort import CHECKS, find_problems
from dentpipe.monitoring.problems import set_dismissed
from dentpipe.pipeline.reviews import submit_review
from dentpipe.pipeline.status import ScanStatus
from dentpipe.storage.home import Home
from dentpipe.storage.reviews import Verdict, remove_review
from dentpipe.warehouse.batches import DriftSource, reset_reference

CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def create_app() -> Flask:
    app = Flask(__name__)
    hosts = ["127.0.0.1", "localhost", os.environ.get("DENTPIPE_HOST")]  # Prevents DNS rebinding.
    app.config |= {"HOME": Home.open(), "TRUSTED_HOSTS": [*filter(None, hosts)], "MAX_CONTENT_LENGTH": 2**20}
    app.before_request(_reject_cross_origin_post)
    app.after_request(_add_security_headers)
    for error_type in (DentpipeError, NotFound, duckdb.CatalogException, duckdb.BinderException):
        app.register_error_handler(error_type, _render_error)
    for name, page in PAGES.items():
        app.add_url_rule(page.path, name, partial(_render_page, name))
    app.get("/plotly.js")(_send_plotly_script)
    app.get("/review/next")(_redirect_to_next_scan)
    app.get("/patients/<patient>")(_render_patient)
    app.post("/patients/<patient>")(_post_review)
    app.get("/patients/<patient>/meshes")(_get_meshes)
    app.get(f"/patients/<patient>/<any({','.join(PLANES)}):plane>/<int(max=9999):index>")(_render_slice)
    app.post("/drift")(_post_reference_batch)
    app.post("/")(_post_dismissal)
    return app


def _get_home() -> Home:
    return current_app.config["HOME"]


def _reject_cross_origin_post() -> None:
    """Prevent CSRF: the browser sets the `Origin` header, and a page cannot override it."""
    if request.method == "POST" and request.headers.get("Origin", "").partition("://")[2] != request.host:
        abort(403, "The Origin header of a POST request must match the dashboard's host.")


def _add_security_headers(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _render_error(error: Exception) -> tuple[str, int]:
    message, status_code = str(error), 200 if request.method == "GET" else 400
    if isinstance(error, NotFound | NotFoundError):
        message, status_code = "Page not found." if isinstance(error, NotFound) else message, 404
    elif isinstance(error, duckdb.Error):
        current_app.logger.error(message)
        message = "The warehouse was built by another version of dentpipe. `dentpipe run` rebuilds it."
        status_code = 503
    return render_template("message", {}, page=request.endpoint, message=message), status_code


def _render_page(name: str) -> str:
    return render_page(_get_home(), name, request.args)


def _send_plotly_script() -> Response:
    return send_file(PLOTLY_SCRIPT, max_age=86400)


def _render_patient(patient: str, error: str | None = None) -> str:
    context = patient_page.build_context(_get_home(), patient, request.args.get("scan"))
    return render_template(
        "patient", request.args, page="patients", error=error, form=request.form, **context
    )


def _find_scan(patient: str) -> ScanStatus:
    return patient_page.find_scan(_get_home(), patient, request.args.get("scan"))[0]


def _open_viewer(patient: str) -> CbctViewer:
    return open_cbct_viewer(_find_scan(patient)) or abort(404)


def _get_meshes(patient: str) -> list[dict[str, Any]]:
    return _open_viewer(patient).build_meshes()


def _render_slice(patient: str, plane: str, index: int) -> str:
    return render_template("image", {}, image=_open_viewer(patient).render_slice(plane, index))


def _post_review(patient: str) -> Response | tuple[str, int]:
    status, form = _find_scan(patient), request.form
    scan_id, queue = status.scan.record.content_hash, request.args.get("queue")
    if form["verdict"] == "withdrawn":
        remove_review(status.scan)
        return _redirect_to(request.path, scan=scan_id)
    tooth_fields = {name.removeprefix("tooth-"): form[name] for name in form if name.startswith("tooth-")}
    try:
        fdi_by_label = {int(label): int(fdi) if fdi else None for label, fdi in tooth_fields.items()}
        verdict = Verdict(form["verdict"])
    except ValueError:
        abort(400)
    text_fields = {name: form.get(name, "") for name in ("note", "reviewer")}
    try:
        submit_review(status, verdict, result_key=form["result_key"], numbers=fdi_by_label, **text_fields)
    except DentpipeError as error:
        return _render_patient(patient, str(error)), 400
    if queue and verdict != Verdict.CORRECTED:
        return _redirect_to("/review/next", done=verdict)
    return _redirect_to(request.path, scan=scan_id, queue=queue)


def _redirect_to_next_scan() -> Response:
    with open_marts(_get_home(), request.args) as marts:
        row = next(iter_queue(marts, []), None)
    if not row:
        return _redirect_to("/review")
    path = f"/patients/{row['patient_id']}"
    return _redirect_to(path, scan=row["scan_id"], queue="1", done=request.args.get("done"))


def _post_reference_batch() -> Response:
    with open_marts(_get_home(), {}) as marts:
        rows = marts.fetch_rows(
            "from drift where batch_id = ? and role != 'collecting'", request.form["batch"]
        )
    if not rows:
        raise NotFoundError("The batch does not exist, or has too few scans to be a reference.")
    site, kind, scanner, started_at = (rows[0][name] for name in ("site", "kind", "scanner", "began_at"))
    reset_reference(
        _get_home(), DriftSource(site, kind, scanner), started_at.isoformat(timespec="milliseconds")
    )
    return _redirect_to("/drift", site=site, kind=kind)


def _post_dismissal() -> Response:
    for problem in find_problems(_get_home()):
        if problem.id == request.form["problem"] and CHECKS[problem.check].can_dismiss:
            set_dismissed(_get_home(), problem.id, "restore" not in request.form)
    return _redirect_to("/")


def _redirect_to(path: str, **params: str | None) -> Response:
    return redirect(build_url(request.args, path, **params), 303)
