"""Export the current results of a set of scans: the mask and the table that each task declares."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from dentpipe.errors import DentpipeError
from dentpipe.export.formats import ExportFormat
from dentpipe.export.tables import CsvTables, format_row, get_table_columns, open_tables
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_nifti, write_png
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.report import ProgressCallback
from dentpipe.pipeline.outputs import load_output
from dentpipe.pipeline.reviews import get_label_map
from dentpipe.pipeline.status import ScanStatus, get_scan_status
from dentpipe.quality.corrections import relabel_summary
from dentpipe.storage.champions import read_champions
from dentpipe.storage.files import compute_fingerprint, list_entries, remove_directory
from dentpipe.storage.home import Home
from dentpipe.storage.reviews import read_review
from dentpipe.storage.scans import StoredScan
from dentpipe.tasks.caries.spec import CARIES_STEP
from dentpipe.tasks.registry import list_tasks
from dentpipe.tasks.spec import Modality
from dentpipe.tasks.teeth import TEETH_STEP

PSEUDONYMOUS_NOTICE, IDENTIFIED_NOTICE = "PSEUDONYMOUS.txt", "IDENTIFIED.txt"
_NOTICES = {
    PSEUDONYMOUS_NOTICE: "Model output under pseudonyms. For research; not for diagnosis.\n",
    IDENTIFIED_NOTICE: "These files identify patients. Model output for research; not for diagnosis.\n",
}


class ExportReport(BaseModel, serialize_by_alias=True):
    exported_count: int = Field(default=0, serialization_alias="exported")
    without_results: list[str] = Field(default_factory=list)
    """The content hashes of pending, failed and quarantined scans."""


@dataclass(frozen=True)
class CohortExporter:
    home: Home
    output_directory: Path
    formats: Collection[ExportFormat] = tuple(ExportFormat)
    include_images: bool = False
    reidentify: bool = False

    def export_scans(self, scans: Sequence[StoredScan], progress: ProgressCallback | None) -> ExportReport:
        self._prepare_output_directory()
        report, champions = ExportReport(), read_champions(self.home)
        with ExitStack() as stack:
            identities, tables = stack.enter_context(IdentityStore(self.home)), None
            if ExportFormat.CSV in self.formats:
                tables = stack.enter_context(open_tables(self.output_directory, reidentify=self.reidentify))
            for done_count, scan in enumerate(scans, 1):
                status, tasks = get_scan_status(scan, champions), list_tasks(scan.record.modality)
                results = [status.results.get(step.name) for task in tasks for step in task.steps]
                if not all(result and result.is_done for result in results):
                    report.without_results.append(scan.record.content_hash)
                    continue
                formats = {name for task in tasks if task.export for name in task.export.formats}
                if self.include_images or formats.intersection(self.formats):
                    self._write_files(status, identities)
                if tables:
                    self._add_rows(status, identities, tables)
                report.exported_count += 1
                if progress:
                    progress(done_count, len(scans))
        return report

    def _prepare_output_directory(self) -> None:
        """Never mix identified and pseudonymous files, and never overwrite tables that the user wrote."""
        notice = IDENTIFIED_NOTICE if self.reidentify else PSEUDONYMOUS_NOTICE
        if self.output_directory.resolve().is_relative_to(self.home.root):
            raise DentpipeError("The output directory must be outside DENTPIPE_HOME.")
        entries = set(list_entries(self.output_directory))
        if notice not in entries and entries & {*_NOTICES, *(f"{name}.csv" for name in get_table_columns())}:
            raise DentpipeError("The directory has tables or an export of another kind. Use a new one.")
        self.output_directory.mkdir(parents=True, exist_ok=True)
        (self.output_directory / notice).write_text(_NOTICES[notice])

    def _write_files(self, status: ScanStatus, identities: IdentityStore) -> None:
        from dentpipe.export import dentition, dicom, mesh

        record, results, label_map = status.scan.record, status.results, get_label_map(status)
        directory = self.output_directory / record.patient / record.content_hash
        remove_directory(directory)
        directory.mkdir(parents=True)
        build_identity = dicom.restore_identity if self.reidentify else dicom.build_pseudonymous_identity
        identity = build_identity(identities, record)
        xray: Any = status.scan.load() if record.modality == Modality.XRAY else None
        for task in list_tasks(record.modality):
            if not task.export or not (formats := set(task.export.formats).intersection(self.formats)):
                continue
            name, step = task.export.name, task.output_step.name
            mask = load_output(results[step], label_map).mask
            if ExportFormat.SEG in formats:
                # The UIDs of an X-ray's teeth SEG derive from its caries result, and must stay stable.
                key = results[CARIES_STEP if step == TEETH_STEP and CARIES_STEP in results else step].key
                key = compute_fingerprint(key, label_map) if label_map else key
                dicom.write_seg(xray, mask, task.export, identity, key, directory / f"{name}.dcm")
            if ExportFormat.NIFTI in formats:
                write_nifti(mask, directory / f"{name}.nii.gz")
            if ExportFormat.STL in formats:
                mesh.write_meshes(mask, directory / ("stl" if step == TEETH_STEP else f"{name}-stl"))
            if ExportFormat.PNG in formats and xray:
                write_png(xray.to_file_orientation(mask), directory / f"{name}.png")
        if self.include_images and not identity.references:  # Otherwise the SEG refers to the originals.
            teeth = load_output(results[TEETH_STEP], label_map).mask
            if (teeth := teeth.voxels if isinstance(teeth, Volume) else teeth).any():
                masked_scan = dentition.mask_outside_dentition(xray or status.scan.load(), teeth)
                dicom.write_images(masked_scan, identity, directory / "images")

    def _add_rows(self, status: ScanStatus, identities: IdentityStore, tables: CsvTables) -> None:
        record, review, label_map = status.scan.record, read_review(status.scan), get_label_map(status)
        key_columns = {"patient": record.patient, "scan": record.content_hash}
        scan_row = record.to_dict() | {"review": review and review.verdict}
        if self.reidentify:
            scan_row["site"], key_columns["patient_id"] = identities.get_patient(record.patient) or (
                record.site,
                "",
            )
            scan_row["source"] = " | ".join(identities.list_source_paths(record.content_hash))
        rotation_count = status.scan.load_rotation_count() if record.modality == Modality.XRAY else 0
        weights_hashes: dict[str, str] = {}
        notes = []
        for step in (task.output_step for task in list_tasks(record.modality)):
            summary = relabel_summary(status.results[step.name].read_summary(), label_map)
            weights_hashes |= summary["weights"]
            notes += summary.get("notes", [])
            if step.table:
                rows = summary[step.table.name]
                if rotation_count and "box" in step.table.columns:
                    image = Radiograph(np.empty(record.shape, np.uint8), rotation_count=rotation_count)
                    rows = [row | {"box": image.rotate_box_to_file_orientation(row["box"])} for row in rows]
                tables[step.table.name].writerows(format_row(row | key_columns) for row in rows)
                scan_row[step.table.name] = len(rows)
        scan_row["weights"] = " ".join(map(":".join, weights_hashes.items()))
        tables["scans"].writerow(
            format_row(scan_row | key_columns | {"notes": " ".join(dict.fromkeys(notes))})
        )
