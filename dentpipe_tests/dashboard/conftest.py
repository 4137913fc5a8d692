import threading

import pytest
from werkzeug.serving import make_server

from dentpipe.dashboard.app import create_app


@pytest.fixture
def open_page(processed_home, page):
    """Opens a path of a running dashboard. A JavaScript error or a request to another host fails the test."""
    server = make_server("127.0.0.1", 0, create_app(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base_url, errors = f"http://127.0.0.1:{server.port}", []
    page.on("pageerror", errors.append)
    page.on(
        "request", lambda request: request.url.startswith((base_url, "data:")) or errors.append(request.url)
    )
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))

    def navigate(path):
        assert page.goto(base_url + path).status == 200
        page.locator(".figure:not(.drawn)").last.wait_for(state="detached")
        return page

    yield navigate
    server.shutdown()
    assert errors == []


@pytest.fixture
def client(processed_home):
    client = create_app().test_client()
    client.environ_base["HTTP_ORIGIN"] = "http://localhost"
    return client


@pytest.fixture
def labelled_paths(processed_home, query):
    """The page path of each scan of the labelled patient, by modality."""
    rows = query(processed_home, "select kind, patient_id, scan_id from scans where label_kinds != []")
    return {kind: f"/patients/{patient}?scan={scan}" for kind, patient, scan in rows}
