"""Resolve the patient of a source, and store its scan or quarantine it."""

from copy import replace
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from dentpipe.errors import DentpipeError, UnusableScanError
from dentpipe.imaging.digest import compute_content_hash, compute_sample_hash
from dentpipe.imaging.formats import RECOPY_REMEDIATION
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion import identity
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.records import SourceRecord, SourceState
from dentpipe.ingestion.source import Scan, ScanSource
from dentpipe.ingestion.versions import VersionResolver
from dentpipe.ingestion.writer import IngestWriter
from dentpipe.pipeline.status import ScanState, get_scan_status
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import compute_fingerprint, get_timestamp
from dentpipe.storage.scans import ScanRecord, get_scan
from dentpipe.tasks.spec import Modality

_STALE_SIGNATURE = "stale"  # Matches no signature, so the label files are read again.
_AMBIGUOUS_SITE = (
    "The cohort was first ingested with --site and this scan has no site, so its patient id is ambiguous.",
    "Pass --site, add a site column to the manifest, or name the inbox directory after the hospital.",
)
_BIRTH_DATE_CONFLICT = (
    "The patient id is already in use with another birth date.",
    "Set the correct id in the manifest's patient column.",
)
_PATIENT_CONFLICT = (
    "The same scan was already ingested under another patient id.",
    "Remove the wrong copy or correct it in the manifest. Cohorts of one hospital need the same --site.",
)


class IngestOutcome(StrEnum):
    """Each value is the IngestReport field that counts it."""

    INGESTED = "ingested_count"
    UNCHANGED = "unchanged_count"
    DUPLICATE = "duplicate_count"
    ERASED = "erased_count"
    QUARANTINED = "quarantined_count"


class IngestResult(NamedTuple):
    outcome: IngestOutcome
    record: SourceRecord
    scan: Scan | None = None  # Set only if `outcome` is INGESTED.


@dataclass(frozen=True)
class ScanIngestor:
    writer: IngestWriter
    cohort: str
    site: str
    root: str
    is_site_ambiguous: bool = False
    """Whether `site` is the default although the cohort was first ingested with another."""
    started_at: str = field(default_factory=get_timestamp)

    @property
    def identities(self) -> IdentityStore:
        return self.writer.identities

    def create_record(self, path: str, series_key: str, signature: str = "") -> SourceRecord:
        source_id = self.get_source_id(path, series_key)
        return SourceRecord(id=source_id, cohort=self.cohort, root=self.root, path=path, signature=signature)

    def get_source_id(self, path: str, series_key: str) -> str:
        return "q-" + self.identities.compute_hmac(self.cohort, path, series_key)[:16]

    def _get_site_label(self, manifest_site: str | None) -> str:
        """A site that only a manifest names is pseudonymized, like the manifest's other cells."""
        return self.identities.get_site_label(manifest_site or self.site, (self.site, self.cohort))

    def is_partial_ingest(self, previous: SourceRecord) -> bool:
        """Return whether `previous` came from an ancestor of `root`, whose other files are not listed."""
        return self.root.startswith(f"{previous.root}/")

    def list_duplicates(self, content_hash: str, record: SourceRecord) -> list[SourceRecord]:
        source_records = self.identities.list_sources(content_hash)
        return [
            other_record
            for other_record in source_records
            if other_record.id != record.id and other_record.state == SourceState.INGESTED
        ]

    def ingest_scan(self, source: ScanSource) -> IngestResult:
        source = identity.restore_leading_zeros(self.identities, source, source.row.site or self.site)
        files_fingerprint = compute_fingerprint([(file.name, file.signature) for file in source.files])
        signature = f"{files_fingerprint} {compute_fingerprint(source.row, self.site)}"
        record = self.create_record(source.path, source.series_key, signature)
        previous_record = self.identities.get_source(record.id)
        if previous_record and self._is_unchanged(previous_record, record):
            if previous_record.root.startswith(
                f"{self.root}/"
            ):  # Ingesting the old root is now a partial ingest.
                self.identities.put_source(previous_record := replace(previous_record, root=self.root))
            is_valid = previous_record.state == SourceState.INGESTED
            return IngestResult(
                IngestOutcome.UNCHANGED if is_valid else IngestOutcome.QUARANTINED, previous_record
            )
        if self.identities.has_tombstone(record.files_key):
            return IngestResult(IngestOutcome.ERASED, record)
        if previous_record:
            record = replace(
                record, scan_hash=previous_record.scan_hash, version_keys=previous_record.version_keys
            )
        return self._read_and_store(source, record, previous_record)

    def _read_and_store(
        self, source: ScanSource, record: SourceRecord, previous: SourceRecord | None
    ) -> IngestResult:
        identities, site, tags = self.identities, source.row.site or self.site, identity.read_tags(source)
        patient_id = identity.resolve_patient_id(source.row.patient, tags.get("PatientID", ""))
        if patient_id and self.is_site_ambiguous and not source.row.site:
            return self.reject_source(record, None, UnusableScanError(*_AMBIGUOUS_SITE))
        if patient_id:
            pseudonym = identities.compute_pseudonym(site, patient_id)
            record = replace(record, patient=pseudonym, has_patient_id=True)
            if patient_id == tags.get("PatientID"):
                identity.record_id_width(identities, source, site, patient_id)
        if identities.has_tombstone(record.patient):
            return self._skip_erased_scan(record)
        try:
            scan = _read_source(source)
            content_hash = compute_content_hash(scan)
            version_resolver = VersionResolver(self.writer, source, scan, record.scan_hash)
            if identities.has_tombstone(content_hash, version_resolver.values_key):
                return self._skip_erased_scan(record)
            if preferred_version := version_resolver.find_preferred_version(content_hash):
                patient = record.patient or identities.get_scan_patient(preferred_version[0])
                record = replace(record, conflicting_scan_hash=preferred_version[0], patient=patient)
                raise preferred_version[1]
            if patient_id and record.patient:
                birth_date = None if source.row.patient else tags.get("PatientBirthDate")
                first_birth_date = identities.add_patient(record.patient, site, patient_id, birth_date)
                if birth_date and birth_date != first_birth_date:
                    raise UnusableScanError(*_BIRTH_DATE_CONFLICT)
            is_known = bool(previous and previous.conflicting_scan_hash)
            if self._has_patient_conflict(record, content_hash, is_known=is_known):
                if any(duplicate.is_present for duplicate in self.list_duplicates(content_hash, record)):
                    record = replace(record, conflicting_scan_hash=content_hash)
                raise UnusableScanError(*_PATIENT_CONFLICT)
        except UnusableScanError as error:
            if patient_id and record.patient:
                identities.add_patient(record.patient, site, patient_id, None)
            return self.reject_source(record, source.row.site, error)
        result = self._store_scan(source, scan, content_hash, tags, record, previous)
        is_new = result.outcome is IngestOutcome.INGESTED
        version_resolver.supersede_partial_series(content_hash, result.record.patient, is_new=is_new)
        return result

    def reject_source(
        self, record: SourceRecord, manifest_site: str | None, error: UnusableScanError, subject: str = "scan"
    ) -> IngestResult:
        record = self.writer.quarantine_source(record, self._get_site_label(manifest_site), error, subject)
        return IngestResult(IngestOutcome.QUARANTINED, record)

    def _skip_erased_scan(self, record: SourceRecord) -> IngestResult:
        self.writer.remove_source(record.id)
        self.identities.add_tombstones(record.files_key)
        return IngestResult(IngestOutcome.ERASED, record)

    def _is_unchanged(self, previous: SourceRecord, current: SourceRecord) -> bool:
        if (other_hash := previous.conflicting_scan_hash) and not (
            self.identities.get_scan_patient(other_hash)
            if previous.is_superseded
            else self._has_patient_conflict(previous, other_hash, is_known=True)
        ):
            return False
        is_partial = previous.files_key == current.files_key and self.is_partial_ingest(previous)
        return previous.signature == current.signature or is_partial

    def _has_patient_conflict(self, record: SourceRecord, content_hash: str, *, is_known: bool) -> bool:
        """Return whether a duplicate has another patient id. Removing its files resolves a known conflict."""
        return record.has_patient_id and any(
            duplicate.has_patient_id
            and duplicate.patient != record.patient
            and (duplicate.is_present or not is_known)
            for duplicate in self.list_duplicates(content_hash, record)
        )

    def _store_scan(
        self,
        source: ScanSource,
        scan: Scan,
        content_hash: str,
        tags: dict[str, str],
        record: SourceRecord,
        previous: SourceRecord | None,
    ) -> IngestResult:
        writer, identities = self.writer, self.identities
        old_patient = identities.get_scan_patient(content_hash)
        duplicates = self.list_duplicates(content_hash, record)
        # A scan without a patient id takes the patient of its duplicates, or else is its own patient.
        inherited_patient = old_patient if duplicates else None
        patient = record.patient or inherited_patient or identities.compute_scan_pseudonym(content_hash)
        is_new = old_patient != patient
        scan_record = self._build_scan_record(source, scan, content_hash, patient, tags)
        if not is_new and (stored_scan := get_scan(writer.home, patient, content_hash)):
            field_names = ("month", "split", "has_explicit_orientation")
            changes = {
                key: value for key in field_names if (value := getattr(scan_record, key)) or not duplicates
            }
            scan_record = replace(stored_scan.record, **changes)
        writer.put_scan(scan_record, scan)
        references = identities.get_dicom_references(content_hash) if duplicates else None
        if old_patient and is_new:
            writer.reassign_scan(content_hash, old_patient, patient)
            for duplicate in duplicates:
                duplicate = replace(
                    duplicate, labels_signature=duplicate.labels_signature and _STALE_SIGNATURE
                )
                identities.put_source(replace(duplicate, patient=patient, has_patient_id=False))
        if tags and (is_new or not references):
            references = identity.build_dicom_references(source, scan, tags)
        identities.put_scan(content_hash, patient, references)

        version_keys = f"{record.files_key} {compute_sample_hash(scan)} {source.uid}"
        if previous and previous.scan_hash and previous.scan_hash != content_hash:
            # Anonymizers reuse UIDs, so a UID does not link the scans of two patients.
            ignore_uid = previous.has_patient_id and record.has_patient_id and previous.patient != patient
            comparable_keys = version_keys.removesuffix(source.uid) if ignore_uid else version_keys
            self._remove_if_superseded(previous, previous.scan_hash, comparable_keys, patient)
        writer.remove_source(record.id)
        record = replace(record, patient=patient, scan_hash=content_hash, version_keys=version_keys)
        if previous and previous.labels_signature:
            record = replace(record, labels_signature=_STALE_SIGNATURE)
        identities.put_source(record)
        if is_new:
            return IngestResult(IngestOutcome.INGESTED, record, scan)
        is_unchanged = previous and previous.scan_hash == content_hash
        return IngestResult(IngestOutcome.UNCHANGED if is_unchanged else IngestOutcome.DUPLICATE, record)

    def _remove_if_superseded(
        self, previous: SourceRecord, old_hash: str, version_keys: str, new_patient: str
    ) -> None:
        """Remove the path's previous scan if it shares a version key or is quarantined; otherwise keep it."""
        home, patient = self.writer.home, self.identities.get_scan_patient(old_hash)
        if patient is None or self.list_duplicates(old_hash, previous):
            return
        stored_scan = get_scan(home, patient, old_hash)
        state = get_scan_status(stored_scan, read_champions(home)).state if stored_scan else None
        if state == ScanState.QUARANTINED or set(previous.version_keys.split()) & set(version_keys.split()):
            self.writer.remove_scan(patient, old_hash, new_patient)
        else:
            retained_record = replace(
                previous, id=f"{previous.id}-{old_hash}", patient=patient, is_present=False
            )
            self.identities.put_source(replace(retained_record, state=SourceState.INGESTED))

    def _build_scan_record(
        self, source: ScanSource, scan: Scan, content_hash: str, patient: str, tags: dict[str, str]
    ) -> ScanRecord:
        return ScanRecord(
            content_hash=content_hash,
            patient=patient,
            cohort=self.cohort,
            site=self._get_site_label(source.row.site),
            modality=Modality.CBCT if isinstance(scan, Volume) else Modality.XRAY,
            format=source.format,
            shape=list(scan.voxels.shape if isinstance(scan, Volume) else scan.pixels.shape),
            spacing=None if scan.spacing is None else [round(float(step), 6) for step in scan.spacing],
            scanner=identity.get_scanner_name(tags),
            month=identity.parse_month(source.row.date or tags.get("StudyDate")),
            split=source.row.split,
            has_explicit_orientation=source.has_explicit_orientation,
            batch_started_at=self.started_at,
        )


def _read_source(source: ScanSource) -> Scan:
    """Convert an unexpected exception to a rejection, so that one file cannot abort the batch."""
    try:
        return source.read_scan()
    except (DentpipeError, OSError):  # fmt: skip
        raise
    except Exception as error:
        raise UnusableScanError(f"Reading failed with {type(error).__name__}.", RECOPY_REMEDIATION) from None
