"""Ingest a directory, zip or file into the home."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dentpipe.errors import DentpipeError
from dentpipe.ingestion.batch import IngestBatch
from dentpipe.ingestion.discovery import find_scans
from dentpipe.ingestion.files import FileWalker, SourceFile
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.ingestor import ScanIngestor
from dentpipe.ingestion.manifest import MANIFEST_NAMES, apply_manifest, apply_manifests
from dentpipe.ingestion.report import IngestReport, ProgressCallback
from dentpipe.ingestion.schemes import LabelScheme
from dentpipe.ingestion.writer import IngestWriter
from dentpipe.storage.home import Home


def ingest_cohort(
    home: Home,
    path: Path,
    cohort: str,
    *,
    site: str | None = None,
    scheme: LabelScheme | str | None = None,
    manifest: Path | None = None,
    debounce_seconds: float = 0.0,
    retry: bool = False,
    dry_run: bool = False,
    reidentify: bool = False,
    progress: ProgressCallback | None = None,
) -> IngestReport:
    """Synchronize the store with the files under `path`, reading only new and changed files.

    `site`, `scheme` and `manifest` are persisted for this path and cohort. Files modified within
    `debounce_seconds` are deferred. `retry` rereads quarantined files. `reidentify` adds paths to the report.
    """
    if Path(path).resolve().is_relative_to(home.root):
        raise DentpipeError("The path is inside DENTPIPE_HOME. Keep source files outside it.")
    with open_writer(home, dry_run) as (writer, temp_directory), ExitStack() as open_zips:
        identities = writer.identities
        if retry:
            identities.invalidate_rejections()
        walker = FileWalker(temp_directory, open_zips, identities.get_cached_metadata, debounce_seconds)
        listing = walker.walk(Path(path))

        def resolve_option(name: str, value: str | None) -> str | None:
            key = identities.compute_hmac(name, cohort, listing.root)
            if value is not None:
                identities.set_value(key, value)
            return identities.get_value(key)

        manifest_path = resolve_option("manifest", os.path.abspath(manifest) if manifest else None)  # noqa: PTH100
        if manifest_path and not Path(manifest_path).is_file():
            raise DentpipeError("The file passed as --manifest does not exist. Pass --manifest again.")
        ingestor = create_ingestor(writer, cohort, resolve_option("site", site), listing.root)
        scheme = resolve_option("scheme", scheme)
        discovery = find_scans(listing, identities.get_cached_metadata)
        ancestor_files = (
            [] if manifest_path else walker.list_ancestor_files([Path(listing.root)], MANIFEST_NAMES)
        )
        discovery.notes += apply_manifests(discovery.manifests, ancestor_files, discovery.sources)
        if manifest_path:
            discovery.notes += apply_manifest(SourceFile(manifest_path, ""), listing.root, discovery.sources)
        batch = IngestBatch(ingestor, LabelScheme(scheme) if scheme else None, reidentify)
        return batch.ingest_sources(discovery, progress)


@contextmanager
def open_writer(home: Home, dry_run: bool = False) -> Iterator[tuple[IngestWriter, Path]]:
    """Lock the home, and yield its writer and a temporary directory for copies of source files."""
    with ExitStack() as stack:
        parent_directory = None
        if not dry_run:
            stack.enter_context(home.lock())
            parent_directory = home.ingest_temp_directory
            shutil.rmtree(parent_directory, ignore_errors=True)  # Left by a killed process.
            parent_directory.mkdir(parents=True)
        temp_directory = stack.enter_context(tempfile.TemporaryDirectory(dir=parent_directory))
        writer = IngestWriter(home, stack.enter_context(IdentityStore(home, in_memory=dry_run)), dry_run)
        writer.remove_orphaned_quarantine_records()
        yield writer, Path(temp_directory)


def create_ingestor(writer: IngestWriter, cohort: str, site: str | None, root: str) -> ScanIngestor:
    for option, name in (("cohort", cohort), ("site", cohort if site is None else site)):
        if not re.fullmatch(r"[^\x00-\x1f\ud800-\udfff]{1,100}", name.strip()):
            raise DentpipeError(f"The {option} name must be 1 to 100 printable characters.")
    cohort, site = cohort.strip(), site and site.strip()
    key = writer.identities.compute_hmac("first site", cohort)
    if (first_site := writer.identities.get_value(key)) is None:
        writer.identities.set_value(key, first_site := site or cohort)
    is_site_ambiguous = not site and first_site.casefold() != cohort.casefold()
    return ScanIngestor(writer, cohort, site or cohort, root, is_site_ambiguous)
