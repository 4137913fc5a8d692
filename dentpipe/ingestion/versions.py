"""Detect other versions of a stored scan: a partial or complete series, or a copy without its orientation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dentpipe.errors import ErrorCode, UnusableScanError
from dentpipe.imaging.digest import compute_sample_hash
from dentpipe.imaging.orientation import get_axis_code
from dentpipe.imaging.volume import Volume
from dentpipe.ingestion.records import SourceState
from dentpipe.ingestion.source import Scan, ScanSource
from dentpipe.ingestion.writer import IngestWriter
from dentpipe.pipeline.status import ScanState, get_scan_status
from dentpipe.storage.champions import read_champions
from dentpipe.storage.scans import StoredScan, get_scan

_ORIENTATION_CONFLICT = (
    "The same scan was already ingested with an explicit orientation.",
    "Set this copy's orientation in the manifest too, or remove the copy.",
    ErrorCode.ORIENTATION_CONFLICT,
)
_PARTIAL_SERIES = (
    "The scan is part of a series that was ingested with more slices.",
    "Remove it; the longer series is kept.",
    ErrorCode.PARTIAL_SERIES,
)


@dataclass(frozen=True)
class VersionResolver:
    """Compares `scan`, which was just read from `source`, with its stored versions."""

    writer: IngestWriter
    source: ScanSource
    scan: Scan
    previous_hash: str | None
    """The scan that was last ingested from this path."""

    @cached_property
    def values_key(self) -> str:
        """The dedup key of the pixel values, which is independent of orientation."""
        return self.writer.identities.compute_hmac("values", compute_sample_hash(self.scan))

    def find_preferred_version(self, content_hash: str) -> tuple[str, UnusableScanError] | None:
        """Return the hash of a stored version that supersedes `scan`, and the error to reject `scan` with."""
        identities = self.writer.identities
        if not self.source.has_explicit_orientation:
            oriented_hash = identities.find_scan_by_dedup_key(self.values_key)
            if oriented_hash and oriented_hash not in (content_hash, self.previous_hash):
                return oriented_hash, UnusableScanError(*_ORIENTATION_CONFLICT)
        stored_scan = None if identities.get_scan_patient(content_hash) else self._find_stored_series()
        if stored_scan and self._is_superseded_by(stored_scan):
            return stored_scan.record.content_hash, UnusableScanError(*_PARTIAL_SERIES)
        return None

    def supersede_partial_series(self, content_hash: str, patient: str | None, *, is_new: bool) -> None:
        """After `scan` is stored, quarantine a stored subset of its slices, and index its dedup keys."""
        writer, identities = self.writer, self.writer.identities
        if is_new and (subset_scan := self._find_stored_series()) and self._can_replace(subset_scan, patient):
            old_record = subset_scan.record
            changes = {"patient": patient, "scan_hash": None, "conflicting_scan_hash": content_hash}
            for record in identities.list_sources(old_record.content_hash):
                if record.state == SourceState.INGESTED and record.is_present:
                    record = record.model_copy(update=changes)
                    writer.quarantine_source(
                        record, old_record.site, UnusableScanError(*_PARTIAL_SERIES), "scan"
                    )
                else:
                    writer.remove_source(record.id)
            writer.remove_scan(
                old_record.patient, old_record.content_hash, identities.get_scan_patient(content_hash)
            )
        if self.source.series_key:
            identities.put_dedup_key(self._series_key, content_hash)
        if self.source.has_explicit_orientation:
            identities.put_dedup_key(self.values_key, content_hash)

    def _is_superseded_by(self, stored: StoredScan) -> bool:
        """False if `scan` brings labels to a new path, or if `stored` failed or is quarantined."""
        if not isinstance(self.scan, Volume) or stored.record.shape[0] <= len(self.scan.voxels):
            return False
        if self.source.labels and stored.record.content_hash != self.previous_hash:
            return False
        state = get_scan_status(stored, read_champions(self.writer.home)).state
        is_usable = state not in (ScanState.QUARANTINED, ScanState.FAILED)
        return is_usable and _is_subvolume(self.scan, _load_volume(stored))

    def _can_replace(self, stored: StoredScan, patient: str | None) -> bool:
        """False if `stored` has labels, a review, another patient or another orientation."""
        if not isinstance(self.scan, Volume) or stored.record.shape[0] >= len(self.scan.voxels):
            return False
        if stored.has_review or stored.label_record:
            return False
        for record in self.writer.identities.list_sources(stored.record.content_hash):
            if record.labels_signature or (record.has_patient_id and record.patient != patient):
                return False
        volume = _load_volume(stored)
        has_same_axes = get_axis_code(volume.affine) == get_axis_code(self.scan.affine)
        return has_same_axes and _is_subvolume(volume, self.scan)

    def _find_stored_series(self) -> StoredScan | None:
        if not self.source.series_key:
            return None
        content_hash = self.writer.identities.find_scan_by_dedup_key(self._series_key) or self.previous_hash
        patient = content_hash and self.writer.identities.get_scan_patient(content_hash)
        return get_scan(self.writer.home, patient, content_hash) if content_hash and patient else None

    @property
    def _series_key(self) -> str:
        return self.writer.identities.compute_hmac("series", self.source.series_key)


def _load_volume(stored: StoredScan) -> Volume:
    scan = stored.load()
    assert isinstance(scan, Volume)
    return scan


def _is_subvolume(subset: Volume, volume: Volume) -> bool:
    """Compare voxels, since anonymizers reuse UIDs."""
    windows = (volume.voxels[start:] for start in range(len(volume.voxels) - len(subset.voxels) + 1))
    return any(all(map(np.array_equal, subset.voxels, window, strict=False)) for window in windows)
