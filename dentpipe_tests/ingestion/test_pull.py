"""Tests against Orthanc. It binds every interface, so they run in an isolated network namespace."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from pydicom import uid

from dentpipe.errors import DentpipeError
from dentpipe.imaging.digest import compute_content_hash
from dentpipe.ingestion import pull
from dentpipe.ingestion.pull import DicomWebServer, pull_studies
from dentpipe.storage.scans import list_all_scans
from dentpipe_tests import builders as build
from dentpipe_tests.isolation import require_namespaces

pytestmark = pytest.mark.deployment

ORTHANC = shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin")
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
ORTHANC_URL = "http://127.0.0.1:8042"


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    require_namespaces()
    if not (ORTHANC and PLUGIN.exists()):
        pytest.skip("needs orthanc and orthanc-dicomweb")
    directory = tmp_path_factory.mktemp("orthanc")
    orthanc_config = {
        "StorageDirectory": str(directory),
        "DicomServerEnabled": False,
        "Plugins": [str(PLUGIN)],
    }
    (directory / "orthanc.json").write_text(json.dumps(orthanc_config))
    process = subprocess.Popen([ORTHANC, directory / "orthanc.json"], stderr=subprocess.DEVNULL)
    try:
        for _ in range(300):
            with suppress(OSError), socket.create_connection(("127.0.0.1", 8042)):
                break
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


class Gateway(BaseHTTPRequestHandler):
    """A reverse proxy for Orthanc that requires a bearer token and injects faults."""

    def do_GET(self):
        self.server.paths.append(self.path)
        fault = self.server.fault(self.path)
        if self.headers["Authorization"] != "Bearer secret":
            return self.send_error(401)
        if fault == "busy":
            return self.send_error(503)
        response = requests.get(ORTHANC_URL + self.path, headers={"Accept": self.headers["Accept"]})
        self.send_response(response.status_code)
        self.send_header("Content-Type", response.headers.get("Content-Type", ""))
        self.send_header("Content-Length", len(response.content))
        self.end_headers()
        return self.wfile.write(response.content[: -9 if fault == "dropped" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def pacs(orthanc, monkeypatch):
    monkeypatch.setattr(pull, "BACKOFF_SECONDS", 0)
    for patient in requests.get(f"{ORTHANC_URL}/patients").json():
        requests.delete(f"{ORTHANC_URL}/patients/{patient}")
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        gateway.paths, gateway.fault = [], lambda path: None
        gateway.url = f"http://127.0.0.1:{gateway.server_port}/dicom-web"
        threading.Thread(target=gateway.serve_forever, args=[0.05]).start()
        yield gateway
        gateway.shutdown()


def upload_instances(*paths):
    responses = [requests.post(f"{ORTHANC_URL}/instances", data=path.read_bytes()).json() for path in paths]
    assert {response["Status"] for response in responses} == {"Success"}
    return responses[0]


def pop_download_count(pacs):
    download_count = sum("/instances/" in path for path in pacs.paths)
    pacs.paths.clear()
    return download_count


def test_pull_pages_retries_and_downloads_only_new_instances(pacs, home, source_directory):
    slices = build.write_series(source_directory, PatientID="zzcanary")
    for path in slices:
        build.compress_dicom(path, uid.JPEGLSLossless)
    upload_instances(
        *slices,
        *(
            build.write_dicom_xray(source_directory / f"x{seed}", seed, PatientID=f"P{seed}")
            for seed in range(4)
        ),
    )
    faults = iter(["busy", "busy", None, "dropped"])
    pacs.fault = lambda path: next(faults, None)
    server = DicomWebServer(pacs.url, "secret", page_size=2)

    assert pull_studies(home, server, "north").ingested_count == 5
    assert compute_content_hash(build.make_volume()) in {
        scan.record.content_hash for scan in list_all_scans(home)
    }
    assert pop_download_count(pacs) == 10
    assert (pull_studies(home, server, "north").unchanged_count, pop_download_count(pacs)) == (5, 0)
    study_uid = build.pydicom.dcmread(slices[0]).StudyInstanceUID
    upload_instances(
        build.write_dicom_xray(
            source_directory / "later", 9, PatientID="zzcanary", StudyInstanceUID=study_uid
        )
    )
    assert (pull_studies(home, server, "north").ingested_count, pop_download_count(pacs)) == (1, 1)
    assert not list(home.ingest_temp_directory.iterdir())


def test_incomplete_series_leaves_quarantine_when_completed(pacs, home, source_directory):
    slices = build.write_series(source_directory, PatientID="7")
    upload_instances(
        *slices[:2], *slices[3:], build.write_dicom_xray(source_directory / "other", PatientID="8")
    )
    server = DicomWebServer(pacs.url, "secret")
    first_report = pull_studies(home, server, "north", filters={"PatientID": "7"})
    assert (first_report.ingested_count, first_report.quarantined_count) == (0, 1)
    upload_instances(slices[2])
    second_report = pull_studies(home, server, "north")
    assert (second_report.ingested_count, second_report.quarantined_count) == (2, 0)


def test_failed_study_does_not_abort_pull(pacs, home, source_directory):
    upload_instances(
        build.write_dicom_xray(source_directory / "a", 1, PatientID="7", SOPInstanceUID="1.2.777"),
        build.write_dicom_xray(source_directory / "b", 2, PatientID="8"),
    )
    pacs.fault = lambda path: path.endswith("/1.2.777") and "busy"
    report = pull_studies(home, DicomWebServer(pacs.url, "secret"), "north")
    assert (report.ingested_count, report.failed_study_count, report.quarantined_count) == (1, 1, 0)
    assert "1.2.777" not in str(report)
    pacs.fault = lambda path: None
    assert pull_studies(home, DicomWebServer(pacs.url, "secret"), "north").ingested_count == 1


def test_pull_errors_name_remediation(pacs, home):
    with pytest.raises(DentpipeError, match="DENTPIPE_PACS_TOKEN"):
        pull_studies(home, DicomWebServer(pacs.url, "wrong"), "north")
    with pytest.raises(DentpipeError, match="returned 404"):
        pull_studies(home, DicomWebServer(pacs.url.removesuffix("-web"), "secret"), "north")
    pacs.shutdown()
    pacs.server_close()
    with pytest.raises(DentpipeError, match="unreachable"):
        pull_studies(home, DicomWebServer(pacs.url, "secret"), "north")


def test_orthanc_attaches_exports_to_expected_study(pacs, home, source_directory, cli, tmp_path, monkeypatch):
    uploaded_instances = [
        upload_instances(*build.write_series(source_directory, PatientID="7")),
        upload_instances(build.write_dicom_xray(source_directory / "x", PatientID="8")),
    ]
    monkeypatch.setenv("DENTPIPE_HOME", str(home.root))
    monkeypatch.setenv("DENTPIPE_PACS_TOKEN", "secret")
    assert cli("pull", pacs.url, "--cohort", "north", "--json").json["taken"] == 2
    assert pacs.url in cli("lookup", "7").out
    build.store_stub_results(home)
    cli("export", "--out", tmp_path / "back", "--reidentify")
    cli("export", "--out", tmp_path / "shared", "--images")

    original_studies = {response["ParentStudy"] for response in uploaded_instances}
    assert {
        upload_instances(path)["ParentStudy"] for path in (tmp_path / "back").rglob("*.dcm")
    } == original_studies
    shared_study_ids = {
        upload_instances(path)["ParentStudy"] for path in (tmp_path / "shared").rglob("*.dcm")
    }
    assert len(shared_study_ids - original_studies) == len(shared_study_ids) == 2
