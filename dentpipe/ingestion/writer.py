"""Every write of ingestion to the store, paired with its update of the identity store."""

from copy import replace
from dataclasses import dataclass

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.labels import Labels
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.records import Rejection, SourceRecord, SourceState
from dentpipe.ingestion.source import Scan
from dentpipe.storage import quarantine, scans
from dentpipe.storage.home import Home


@dataclass(frozen=True)
class IngestWriter:
    home: Home
    identities: IdentityStore
    dry_run: bool = False

    def put_scan(self, record: scans.ScanRecord, scan: Scan) -> None:
        if not self.dry_run:
            scans.put_scan(self.home, record, scan)

    def remove_scan(self, patient: str, content_hash: str, new_patient: str | None) -> None:
        self.identities.delete_scan(content_hash)
        if not self.dry_run:
            with self.home.lock_patient(patient):
                scans.remove_scan(self.home, patient, content_hash, new_patient)

    def reassign_scan(self, content_hash: str, old_patient: str, new_patient: str) -> None:
        """Move the labels and review to the copy of `new_patient`, and remove the copy of `old_patient`."""
        old_scan, new_scan = (
            scans.get_scan(self.home, name, content_hash) for name in (old_patient, new_patient)
        )
        if old_scan and new_scan and not self.dry_run:
            with self.home.lock_patient(old_patient):
                scans.move_labels_and_review(old_scan, new_scan)
        self.remove_scan(old_patient, content_hash, new_patient)

    def set_labels(self, patient: str, content_hash: str, labels: Labels, *, merge: bool) -> bool:
        """Store `labels`, and return whether they changed. With `merge`, other stored kinds are kept."""
        stored_scan = scans.get_scan(self.home, patient, content_hash)
        if merge and stored_scan and (previous_labels := stored_scan.load_labels()):
            labels = previous_labels.merge(labels)
        previous_digest = (
            stored_scan.label_record.digest if stored_scan and stored_scan.label_record else None
        )
        has_changed = previous_digest != (labels.compute_digest() if labels.kinds else None)
        if has_changed and not self.dry_run:
            if labels.kinds:
                scans.put_labels(self.home, patient, content_hash, labels)
            else:
                scans.remove_labels(self.home, patient, content_hash)
        return has_changed

    def quarantine_source(
        self, record: SourceRecord, site: str, error: UnusableScanError, subject: str
    ) -> SourceRecord:
        """Write the quarantine record first: once `record` is stored, the file is not read again."""
        fields = {"subject": subject, "reason": error.reason, "remediation": error.remediation}
        if not self.dry_run:
            key_fields = record.model_dump(include={"id", "cohort", "patient"}) | {"site": site}
            quarantine.put_quarantine_record(self.home, quarantine.QuarantineRecord(**key_fields, **fields))
        rejection = Rejection(**fields, code=error.code)
        self.identities.put_source(record := replace(record, state=SourceState.REJECTED, rejection=rejection))
        return record

    def remove_source(self, source_id: str) -> None:
        self.identities.delete_source(source_id)
        if not self.dry_run:
            quarantine.remove_quarantine_record(self.home, source_id)

    def remove_orphaned_quarantine_records(self) -> None:
        """Remove the records that a killed process wrote without committing their sources."""
        for source_id in quarantine.list_quarantine_ids(self.home):
            if not self.identities.get_source(source_id):
                self.remove_source(source_id)
