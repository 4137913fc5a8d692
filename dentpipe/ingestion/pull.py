"""Ingest studies from a DICOMweb server."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom.datadict import tag_for_keyword
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from dentpipe.errors import DentpipeError
from dentpipe.imaging.dicom.header import IMAGE_MODALITIES, ContentType
from dentpipe.ingestion.batch import IngestBatch
from dentpipe.ingestion.cohort import create_ingestor, open_writer
from dentpipe.ingestion.discovery import find_scans
from dentpipe.ingestion.files import FileListing, SourceFile
from dentpipe.ingestion.ingestor import ScanIngestor
from dentpipe.ingestion.report import IngestReport, ProgressCallback
from dentpipe.storage.home import Home

PAGE_SIZE = 200
MAX_RETRIES = 5
BACKOFF_SECONDS = 0.5
TIMEOUT_SECONDS = 120
MAX_CONSECUTIVE_FAILURES = 3

type SearchResult = dict[str, Any]  # One QIDO-RS match, in the DICOM JSON model.


class _RetryAdapter(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        """Read the body here, so that a connection that drops during the transfer is retried too."""
        options["timeout"], retries_left = TIMEOUT_SECONDS, MAX_RETRIES
        while True:
            response = super().send(request, **options)
            try:
                response.content  # noqa: B018
                return response
            except requests.RequestException:
                if (retries_left := retries_left - 1) < 0:
                    raise


class DicomWebServer:
    def __init__(self, url: str, token: str | None = None, page_size: int = PAGE_SIZE) -> None:
        url_parts = urlsplit(url)
        if (
            url_parts.scheme not in ("http", "https")
            or not url_parts.hostname
            or url_parts.username
            or url_parts.query
        ):
            raise DentpipeError("Expected a URL like https://host/dicom-web, without a login or query.")
        self.url, self._page_size = url.rstrip("/"), page_size
        for logger_name in ("dicomweb_client", "urllib3"):  # They log URLs, which contain UIDs.
            logging.getLogger(logger_name).setLevel(logging.CRITICAL)
        session = requests.Session()
        retry = Retry(MAX_RETRIES, backoff_factor=BACKOFF_SECONDS, raise_on_status=False)
        retry.status_forcelist = (408, 429, 500, 502, 503, 504)
        session.mount(f"{url_parts.scheme}://", _RetryAdapter(max_retries=retry))
        headers = {"Authorization": f"Bearer {token}"} if token else None
        self._client = DICOMwebClient(self.url, session, headers=headers)
        self._client.set_http_retry_params(retry=False)

    def search_studies(self, filters: Mapping[str, str]) -> list[SearchResult]:
        search_function, fields = self._client.search_for_studies, ["NumberOfStudyRelatedInstances"]
        return self._fetch_all_pages(
            search_function, "StudyInstanceUID", search_filters=dict(filters), fields=fields
        )

    def search_instances(self, study: str) -> list[SearchResult]:
        search_function, fields = self._client.search_for_instances, ["Modality", "SeriesInstanceUID"]
        return self._fetch_all_pages(
            search_function, "SOPInstanceUID", study_instance_uid=study, fields=fields
        )

    def download_instance(self, study: str, series: str, instance: str, path: Path) -> None:
        """Request the stored transfer syntax, so that the content hash equals that of the file on a disc."""
        with _translate_client_errors():
            dataset = self._client.retrieve_instance(study, series, instance, (("application/dicom", "*"),))
        dataset.save_as(path)

    def _fetch_all_pages(self, search: Callable[..., Any], key: str, **options: Any) -> list[SearchResult]:
        """Page until no result is new: a server may return short pages, or ignore `offset`."""
        results: dict[str, SearchResult] = {}
        offset = 0
        while True:
            with _translate_client_errors():
                page = search(limit=self._page_size, offset=offset, **options)
                new_results = {uid: item for item in page if (uid := _get_tag(item, key)) not in results}
            if not new_results:
                if len(page) == self._page_size:
                    raise DentpipeError("The server ignores paging. Narrow the search with --filter.")
                return list(results.values())
            results |= new_results
            offset += len(page)


@dataclass(eq=False)
class _StudyArchive:
    """An archive whose members are downloaded on first access."""

    server: DicomWebServer
    uid: str
    temp_directory: Path
    member_paths: dict[str, Path] = field(default_factory=dict)

    def fetch_member(self, member: str) -> Path:
        if member not in self.member_paths:
            path = self.temp_directory / f"{len(self.member_paths)}.dcm"
            series, instance = member.split("/")
            self.server.download_instance(self.uid, series, instance, path)
            self.member_paths[member] = path
        return self.member_paths[member]

    def list_files(self, root: str) -> FileListing:
        listing = FileListing(root)
        for item in self.server.search_instances(self.uid):
            series, instance = (_get_tag(item, "SeriesInstanceUID"), _get_tag(item, "SOPInstanceUID"))
            if (modality := _get_tag(item, "Modality")) in (*IMAGE_MODALITIES, "SEG"):
                path = f"{root}/series/{series}/{instance}"
                listing.files.append(SourceFile(path, instance, archive=self, member=f"{series}/{instance}"))
            else:
                listing.skipped[ContentType.REPORT if modality == "SR" else ContentType.OTHER_MODALITY] += 1
        listing.files.sort(key=lambda file: file.path)
        return listing


def pull_studies(
    home: Home,
    server: DicomWebServer,
    cohort: str,
    *,
    site: str | None = None,
    filters: Mapping[str, str] | None = None,
    progress: ProgressCallback | None = None,
) -> IngestReport:
    """Ingest the studies that match `filters`, downloading only series that are new or have new instances."""
    if unknown_keywords := [name for name in filters or {} if tag_for_keyword(name) is None]:
        raise DentpipeError(
            f"{unknown_keywords[0]} is not a DICOM keyword, such as StudyDate or ModalitiesInStudy."
        )
    report, consecutive_failures = IngestReport(), 0
    with open_writer(home) as (writer, temp_directory):
        studies = server.search_studies(filters or {})
        for number, study in enumerate(studies, 1):
            root = f"{server.url}/studies/{_get_tag(study, 'StudyInstanceUID')}"
            ingestor = create_ingestor(writer, cohort, site, root)
            try:
                report.merge(_pull_study(server, study, ingestor, temp_directory))
                consecutive_failures = 0
            except DentpipeError as error:
                report.failed_study_count += 1
                report.notes.append(f"Study {number} of {len(studies)} failed. {error}")
                if (consecutive_failures := consecutive_failures + 1) == MAX_CONSECUTIVE_FAILURES:
                    raise
            if progress:
                progress(number, len(studies))
    return report


def _pull_study(
    server: DicomWebServer, study: SearchResult, ingestor: ScanIngestor, temp_root: Path
) -> IngestReport:
    identities = ingestor.identities
    if identities.has_tombstone(identities.compute_pseudonym(ingestor.site, _get_tag(study, "PatientID"))):
        return IngestReport(erased_count=1)
    key = identities.compute_hmac("pulled", ingestor.cohort, ingestor.site, ingestor.root)
    instance_count = _get_tag(study, "NumberOfStudyRelatedInstances")
    previous_instance_count, _, previous_scan_count = (identities.get_value(key) or "").partition(" ")
    if instance_count and instance_count == previous_instance_count:
        return IngestReport(unchanged_count=int(previous_scan_count))
    with tempfile.TemporaryDirectory(dir=temp_root) as directory:
        archive = _StudyArchive(server, _get_tag(study, "StudyInstanceUID"), Path(directory))
        discovery = find_scans(archive.list_files(ingestor.root), identities.get_cached_metadata)
        report = IngestBatch(ingestor).ingest_sources(discovery, progress=None)
    scan_count = report.ingested_count + report.unchanged_count + report.duplicate_count
    identities.set_value(key, "" if report.problems else f"{instance_count} {scan_count}")
    identities.commit()
    return report


def _get_tag(result: SearchResult, keyword: str) -> str:
    values = result.get(f"{tag_for_keyword(keyword):08X}", {}).get("Value") or [""]
    return str(values[0]).strip()


@contextmanager
def _translate_client_errors() -> Iterator[None]:
    """Replace the client's errors, which quote URLs that contain UIDs."""
    resume_message = "Ingested studies are kept, and the next pull resumes."
    try:
        yield
    except requests.HTTPError as error:
        status = error.response.status_code if error.response is not None else "an error"
        if status in (401, 403):
            raise DentpipeError(f"The server denied access ({status}). Check DENTPIPE_PACS_TOKEN.") from None
        raise DentpipeError(
            f"The server returned {status}. Check the DICOMweb URL. {resume_message}"
        ) from None
    except requests.exceptions.SSLError:
        raise DentpipeError("The server's certificate is not trusted. Set REQUESTS_CA_BUNDLE.") from None
    except (ValueError, TypeError, AttributeError, IndexError):  # fmt: skip
        raise DentpipeError(
            f"The server's response is not DICOMweb. Check the URL. {resume_message}"
        ) from None
    except requests.RequestException:
        raise DentpipeError(
            f"The server was unreachable in {MAX_RETRIES + 1} attempts. {resume_message}"
        ) from None
