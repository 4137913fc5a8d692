import re

import duckdb
import numpy as np
import plotly.graph_objects as go
import pytest
from PIL import Image
from playwright.sync_api import expect

from dentpipe.dashboard.app import create_app
from dentpipe.dashboard.dental_chart import SCORE_COLORS, ToothValue, build_dental_chart
from dentpipe.dashboard.marts import open_marts
from dentpipe.dashboard.pages import accuracy, teeth
from dentpipe.dashboard.pages.patient import find_scan
from dentpipe.dashboard.render import PAGES, render_template
from dentpipe.dashboard.viewer import open_cbct_viewer
from dentpipe.evaluation import detection

MARKUP = "<b>St 'Ann'</b></script><i>"
expect.set_options(timeout=60_000)


def update_warehouse(home, *statements):
    with duckdb.connect(home.warehouse_path) as connection:
        for statement in statements:
            connection.execute(statement, [MARKUP] if "?" in statement else [])


def rename_cohort(home):
    tables = ("scans", "teeth", "lesions", "scores", "measures", "findings", "review_queue", "quarantine")
    update_warehouse(
        home,
        *(f"update {table} set cohort = ?" for table in tables),
        "update drift set site = ?, scanner = site",
    )


def add_evaluation(home):
    columns = """'e' as evaluation_id, 'caries' as model, 2 as challenger_version, 1 as champion_version,
        'caries_dice' as metric, 20 as patients, 0.5 as champion_mean, 0.1 as challenger_mean,
        -0.4 as difference, -0.45 as difference_low, -0.35 as difference_high, 0.001 as p_value"""
    update_warehouse(
        home,
        f"""insert into evaluations by name select {columns}, now() as evaluated_at, [?] as cohorts,
        false as passed,
        [{{'name': 'main metric', 'passed': false, 'detail': 'It is 0.4 lower.'}}] as checks""",
        f"insert into comparisons by name select {columns}, 'site' as dimension, ? as subgroup, true gated",
    )


def test_pages_draw_their_figures_and_escape_names(processed_home, open_page):
    rename_cohort(processed_home)
    add_evaluation(processed_home)
    figure_counts = {
        "/": 2,
        "/review": 0,
        "/patients": 0,
        "/accuracy": 5,
        "/drift": 9,
        "/teeth": 3,
        "/models": 2,
    }
    assert set(figure_counts) == {path for path, *_ in PAGES.values()}
    for path, expected_count in figure_counts.items():
        page = open_page(path)
        assert page.locator(".figure.drawn").count() == expected_count
        assert MARKUP in " ".join(page.locator(".card, .tabs").all_inner_texts())
        assert page.locator("main i:not(.dot)").count() == 0
    assert MARKUP in page.locator("[data-name=means] .ytick").text_content()
    expect(page.locator("#evaluation")).to_contain_text("gate fails")
    expect(page.locator("#evaluation")).to_contain_text("-0.450 to -0.350")
    expect(page.locator("#history")).to_contain_text("start")


def test_filters_restrict_the_rows_and_persist_in_the_url(processed_home, open_page):
    page = open_page("/patients")
    expect(page.get_by_role("heading", name="3 patients")).to_be_visible()
    page.get_by_label("Scanner").select_option("Simulated scanner 0")
    expect(page.get_by_role("heading", name="2 patients")).to_be_visible()
    page.get_by_label("Model version").select_option("caries v1")
    expect(page.get_by_text("No patients yet.")).to_be_visible()
    page.get_by_role("link", name="Accuracy").click()
    expect(page.get_by_text("No labelled scans")).to_be_visible()
    assert page.url.endswith("/accuracy?scanner=Simulated+scanner+0&version=caries+v1")


def test_patient_page_renders_cbct_and_xray(open_page, labelled_paths, processed_home, query):
    page = open_page(labelled_paths["cbct"])
    assert {"13", "43"} <= set(page.locator(".viewer > svg .name").all_text_contents())
    right_x, left_x = (
        page.locator(f".viewer > svg [data-label='{fdi}']").bounding_box()["x"] for fdi in (13, 23)
    )
    assert right_x < left_x
    page.locator("#teeth-3d").scroll_into_view_if_needed()
    page.locator("#teeth-3d.drawn").wait_for()
    assert page.evaluate("document.getElementById('teeth-3d').data.length") >= 16
    axial_image = page.get_by_role("img", name="Axial slice")
    expect(axial_image.locator(".contour").first).to_be_visible()
    page.get_by_role("slider", name="Axial").fill("0")
    expect(axial_image.locator(".contour")).to_have_count(0)

    ((patient, scan),) = query(processed_home, "select patient_id, scan_id from lesions limit 1")
    page = open_page(f"/patients/{patient}?scan={scan}")
    expect(page.locator("svg .overlay[data-name=caries]")).to_be_visible()
    expect(page.locator("#lesions th").first).to_have_text("Tooth")
    page.get_by_label("Lesions").uncheck()
    expect(page.locator("svg .overlay[data-name=caries]")).to_be_hidden()


def test_slices_use_radiological_orientation(processed_home, query):
    ((patient, scan),) = query(
        processed_home, "select patient_id, scan_id from scans where kind = 'cbct' limit 1"
    )
    viewer = open_cbct_viewer(find_scan(processed_home, patient, scan)[0])
    contours = {
        plane["name"]: viewer.render_slice(plane["name"], plane["index"]).teeth
        for plane in viewer.list_planes()
    }

    def get_mean_position(plane, axis, quadrants):
        return np.mean([getattr(tooth, axis) for tooth in contours[plane] if tooth.label // 10 in quadrants])

    assert all(
        get_mean_position(plane, "x", (1, 4)) < get_mean_position(plane, "x", (2, 3))
        for plane in ("axial", "coronal")
    )
    assert all(
        get_mean_position(plane, "y", (1, 2)) < get_mean_position(plane, "y", (3, 4))
        for plane in ("coronal", "sagittal")
    )


def test_rotated_panoramic_has_swapped_side_markers(
    processed_home, write_new_xray, cli, client, query, tmp_path
):
    path = write_new_xray(tmp_path / "rotated.png")
    Image.open(path).rotate(180).save(path)
    assert cli("run", path, "--cohort", "rotated").code == 0
    ((patient,),) = query(processed_home, "select patient_id from scans where cohort = 'rotated'")
    assert re.findall(r'class="side"[^>]*>(\w)<', client.get(f"/patients/{patient}").text) == ["L", "R"]


def test_report_renders_offline_without_pseudonyms(processed_home, cli, page, tmp_path, query):
    rename_cohort(processed_home)
    report, requests, errors = tmp_path / "report.html", [], []
    assert cli("report", "--out", report, "--cohort", MARKUP).code == 0
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(report.as_uri())
    expect(page.locator(".figure.drawn")).to_have_count(page.locator(".figure").count())
    assert page.locator("[data-name=chart]").count() == 2
    assert MARKUP in page.locator("[data-name=states] .ytick").text_content()
    assert (requests, errors) == ([report.as_uri()], [])
    assert not any(
        patient in report.read_text() for (patient,) in query(processed_home, "select patient_id from scans")
    )
    assert cli("report", "--out", report, "--cohort", "nowhere").code == 1


def test_dental_chart_uses_radiological_orientation(processed_home):
    with open_marts(processed_home, {}) as marts:
        chart = go.Figure(teeth.build_context(marts, {})["presence"])
    quadrant_signs = {
        tooth.name: np.sign([np.mean(tooth.x), np.mean(tooth.y)]).tolist() for tooth in chart.data[:32]
    }
    assert [quadrant_signs[fdi] for fdi in ("11", "21", "31", "41")] == [[-1, 1], [1, 1], [1, -1], [-1, -1]]


def test_dental_chart_adds_outer_rows_for_primary_teeth():
    chart = go.Figure(build_dental_chart({55: ToothValue(1, "1.00", "")}, SCORE_COLORS, 0, 1))
    tooth_centers = {tooth.name: (np.mean(tooth.x), np.mean(tooth.y)) for tooth in chart.data[:-1]}
    assert len(tooth_centers) == 52
    assert tooth_centers["55"][0] < tooth_centers["51"][0] < 0 < tooth_centers["61"][0]
    assert (
        tooth_centers["55"][1] > tooth_centers["15"][1] > 0 > tooth_centers["45"][1] > tooth_centers["85"][1]
    )


def test_curve_and_confusion_matrix_match_the_metrics(processed_home):
    update_warehouse(
        processed_home, "update matches set is_real = false, true_fdi = null where predicted_fdi % 3 = 0"
    )
    with open_marts(processed_home, {}) as marts:
        context = accuracy.build_context(marts, {"model": "cbct-teeth"})
        rows = marts.fetch_rows("""
            select confidence, is_real as real, predicted_fdi as predicted, true_fdi as truth
            from matches where model = 'cbct-teeth'
        """)
    matches = [detection.Match(**row) for row in rows]
    precision, recall, _ = detection.compute_precision_recall_curve(matches)
    (curve,), (matrix,) = go.Figure(context["curve"]).data, go.Figure(context["confusion"]).data
    assert (curve.y[1:], curve.x[1:]) == (pytest.approx(precision), pytest.approx(recall))
    assert np.array_equal(
        np.ravel(matrix.customdata)[:-1], detection.compute_confusion_matrix(matches).ravel()[:-1]
    )


def test_backticks_become_code_and_html_is_escaped():
    page = render_template("message", {}, message="<b>Use</b> `run <x>`.")
    assert "&lt;b&gt;Use&lt;/b&gt; <code>run &lt;x&gt;</code>." in page


def test_unknown_urls_and_untrusted_hosts_are_rejected(client, labelled_paths):
    xray_meshes_path = labelled_paths["xray"].replace("?", "/meshes?")
    for path in ("/?cohort=nowhere", "/patients/nobody", "/patients/..", "/nothing", xray_meshes_path):
        assert client.get(path).status_code == 404
    assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 400


def test_page_of_a_quarantined_scan_shows_the_reason(client, processed_home, query):
    ((patient, reason),) = query(
        processed_home, "select patient_id, reason from quarantine where step != 'intake'"
    )
    assert reason in client.get(f"/patients/{patient}").text


def test_pages_handle_a_missing_or_empty_warehouse(processed_home, tmp_path, monkeypatch):
    with duckdb.connect(processed_home.warehouse_path) as connection:
        for (table,) in connection.sql("show tables").fetchall():
            connection.execute(f"delete from {table}")
    empty_client = create_app().test_client()
    monkeypatch.setenv("DENTPIPE_HOME", str(tmp_path / "new"))
    new_client = create_app().test_client()
    for path, *_ in PAGES.values():
        assert "dentpipe run PATH" in new_client.get(path).text
        response = empty_client.get(path)
        assert response.status_code == 200 and 'class="empty"' in response.text
