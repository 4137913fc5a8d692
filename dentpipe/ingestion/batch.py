"""Ingest the scans and labels discovered under one root, and report the outcome."""

from copy import replace
from dataclasses import dataclass

from dentpipe.errors import UnusableScanError
from dentpipe.imaging.formats import Format
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion.discovery import DiscoveryResult
from dentpipe.ingestion.files import SourceFile
from dentpipe.ingestion.ingestor import IngestOutcome, IngestResult, ScanIngestor
from dentpipe.ingestion.labels.reading import read_labels
from dentpipe.ingestion.records import SourceRecord, SourceState
from dentpipe.ingestion.report import IngestReport, ProgressCallback
from dentpipe.ingestion.schemes import LabelScheme
from dentpipe.ingestion.source import ScanSource
from dentpipe.storage.files import compute_fingerprint
from dentpipe.storage.scans import get_scan

_UNPAIRED_LABELS = UnusableScanError(
    "The label file does not match exactly one scan under the path.",
    "Name it after its scan; keep a SEG or COCO file with its images.",
)


@dataclass(frozen=True)
class IngestBatch:
    ingestor: ScanIngestor
    scheme: LabelScheme | None = None
    reidentify: bool = False

    def ingest_sources(self, discovery: DiscoveryResult, progress: ProgressCallback | None) -> IngestReport:
        writer = self.ingestor.writer
        report = IngestReport(dry_run=writer.dry_run, skipped=dict(discovery.skipped), notes=discovery.notes)
        if self.reidentify:
            report.skipped_files = {file.path: reason for file, reason in discovery.skipped_files}
        conflicts, patients = self._update_presence(discovery), set()

        def get_priority(source: ScanSource) -> tuple[bool, bool]:
            """Conflicts go last, as others can resolve them; DICOM goes first, to restore leading zeros."""
            return source.path in conflicts, bool(source.row.patient) and source.format != Format.DICOM

        for done_count, source in enumerate(sorted(discovery.sources, key=get_priority), 1):
            if source.is_pending:
                report.pending_count += 1
                continue
            result = self.ingestor.ingest_scan(source)
            setattr(report, result.outcome, getattr(report, result.outcome) + 1)
            if result.outcome is IngestOutcome.QUARANTINED:
                self._report_rejection(report, result.record)
            elif result.outcome is not IngestOutcome.ERASED:
                patients.add(result.record.patient or "")
                self._update_labels(report, source, result)
            if report.dry_run and result.outcome is IngestOutcome.INGESTED:
                report.planned.append(self._describe_planned_scan(source, result))
            writer.identities.commit(min_interval_seconds=1)
            if progress:
                progress(done_count, len(discovery.sources))
        for file in discovery.unpaired_labels:
            self._reject_unpaired_labels(report, file)
        writer.identities.commit()
        report.patients = sorted(patients)
        return report

    def _update_presence(self, discovery: DiscoveryResult) -> set[str]:
        """Mark removed sources and delete their quarantine records. Return the paths that have conflicts."""
        ingestor, identities = self.ingestor, self.ingestor.identities
        present_ids = {ingestor.get_source_id(source.path, source.series_key) for source in discovery.sources}
        present_ids |= {ingestor.get_source_id(file.path, "labels") for file in discovery.unpaired_labels}
        conflicts, changed_records = set(), []
        for record in identities.iter_sources_under(ingestor.root):
            if record.cohort == ingestor.cohort:
                if (record.id.removesuffix("-labels") in present_ids) != record.is_present:
                    changed_records.append(replace(record, is_present=not record.is_present))
                if record.conflicting_scan_hash:
                    conflicts.add(record.path)
        for record in changed_records:
            if record.state == SourceState.REJECTED:
                ingestor.writer.remove_source(record.id)
                if not (patient := record.scan_hash and identities.get_scan_patient(record.scan_hash)):
                    continue  # No earlier, valid version came from this source.
                record = replace(record, state=SourceState.INGESTED, patient=patient, signature="")
            identities.put_source(record)
        return conflicts

    def _update_labels(self, report: IngestReport, source: ScanSource, result: IngestResult) -> None:
        record, ingestor, writer = result.record, self.ingestor, self.ingestor.writer
        if not (source.labels or record.labels_signature) or not (record.patient and record.scan_hash):
            return
        files = [file for label in source.labels for file in (label.file, label.class_names_file) if file]
        signatures, rejection_id = [(file.path, file.signature) for file in files], f"{record.id}-labels"
        signature = compute_fingerprint(signatures, self.scheme) if files else ""
        if any(file.is_recently_modified for file in files):
            report.pending_count += 1
        elif signature != record.labels_signature and not ingestor.is_partial_ingest(record):
            stored_scan = None if result.scan else get_scan(writer.home, record.patient, record.scan_hash)
            scan = result.scan or (stored_scan.load() if stored_scan else source.read_scan())
            labels, failures = read_labels(source, scan, self.scheme)
            duplicates = ingestor.list_duplicates(record.scan_hash, record)
            should_merge = any(duplicate.labels_signature for duplicate in duplicates)
            report.labelled_count += writer.set_labels(
                record.patient, record.scan_hash, labels, merge=should_merge
            )
            writer.remove_source(rejection_id)
            for file, error in failures[:1]:
                rejected_record = replace(record, id=rejection_id, path=file.path, scan_hash=None)
                ingestor.reject_source(rejected_record, source.row.site, error, "label")
            writer.identities.put_source(replace(record, labels_signature=signature))
        self._report_rejection(report, writer.identities.get_source(rejection_id))

    def _reject_unpaired_labels(self, report: IngestReport, file: SourceFile) -> None:
        if file.is_recently_modified:
            report.pending_count += 1
            return
        ingestor, record = self.ingestor, self.ingestor.create_record(file.path, "labels")
        if not ingestor.identities.get_source(record.id):
            ingestor.reject_source(record, None, _UNPAIRED_LABELS, "label")
        self._report_rejection(report, ingestor.identities.get_source(record.id))

    def _report_rejection(self, report: IngestReport, record: SourceRecord | None) -> None:
        if record and record.rejection:
            fields = record.rejection.model_dump(exclude={"code"})
            report.problems.append({"id": record.id} | fields | self._get_path_field(record.path))

    def _describe_planned_scan(self, source: ScanSource, result: IngestResult) -> dict[str, str]:
        scan, id_origin = result.scan, "manifest" if source.row.patient else "header"
        assert scan is not None
        kind, array = ("CBCT", scan.voxels) if isinstance(scan, Volume) else ("X-ray", scan.pixels)
        return {
            "kind": kind,
            "format": source.format,
            "size": "x".join(map(str, reversed(array.shape))),
            "patient": f"id from the {id_origin}" if result.record.has_patient_id else "no patient id",
            "labels": ", ".join(sorted({f"{label.format} labels" for label in source.labels})) or "no labels",
        } | self._get_path_field(source.path)

    def _get_path_field(self, path: str) -> dict[str, str]:
        return {"path": path} if self.reidentify else {}
