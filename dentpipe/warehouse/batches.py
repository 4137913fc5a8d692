"""Grouping scans into batches, and selecting the reference batch that each is compared with for drift.

A batch holds the scans of one ingestion from one scanner of a site. Batches that are too small are merged.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from dentpipe.quality.drift import MIN_BATCH_SIZE, MeasureValues, collect_measure_values
from dentpipe.storage.files import compute_fingerprint, read_json, write_json
from dentpipe.storage.home import Home
from dentpipe.storage.scans import ScanRecord


class DriftSource(NamedTuple):
    site: str
    kind: str
    scanner: str | None


class BatchMember(NamedTuple):
    record: ScanRecord
    measures: dict[str, float]
    has_passed: bool
    """It passed its checks or was reviewed, and was not rejected."""

    @property
    def started_at(self) -> str:
        return self.record.batch_started_at or self.record.ingested_at


@dataclass(eq=False)
class DriftBatch:
    source: DriftSource
    members: list[BatchMember] = field(default_factory=list)
    reference: DriftBatch | None = None
    """Itself for a reference batch; None while it is incomplete, or if it precedes the reference."""

    @cached_property
    def id(self) -> str:
        return compute_fingerprint(self.source, self.start)

    @property
    def start(self) -> str:
        return self.members[0].started_at

    @property
    def end(self) -> str:
        return self.members[-1].started_at

    @property
    def is_complete(self) -> bool:
        return len(self.members) >= MIN_BATCH_SIZE

    @property
    def is_accepted(self) -> bool:
        return self.is_complete and 2 * sum(member.has_passed for member in self.members) > len(self.members)

    @cached_property
    def sample(self) -> MeasureValues:
        return collect_measure_values([member.measures for member in self.members])


def read_reference_resets(home: Home) -> dict[str, str]:
    """Return the start time of each manually selected reference batch, by the fingerprint of its source."""
    return read_json(home.drift_references_path) or {}


def reset_reference(home: Home, source: DriftSource, start: str) -> None:
    with home.lock("qa"):
        write_json(
            home.drift_references_path, read_reference_resets(home) | {compute_fingerprint(source): start}
        )


def form_batches(members: Iterable[BatchMember], resets: dict[str, str]) -> list[DriftBatch]:
    batches_by_source: dict[DriftSource, list[DriftBatch]] = defaultdict(list)
    for member in sorted(members, key=lambda member: member.started_at):
        source = DriftSource(member.record.site, member.record.modality, member.record.scanner)
        batches = batches_by_source[source]
        if not batches or (batches[-1].is_complete and batches[-1].end != member.started_at):
            batches.append(DriftBatch(source))
        batches[-1].members.append(member)
    all_batches = sorted(
        (batch for group in batches_by_source.values() for batch in group), key=lambda batch: batch.end
    )
    first_batch_by_site = {batch.source[:2]: batch for batch in reversed(all_batches) if batch.is_accepted}
    for source, batches in batches_by_source.items():
        candidates = _iter_references(
            batches, first_batch_by_site.get(source[:2]), resets.get(compute_fingerprint(source))
        )
        reference = next(candidates, None)
        for batch in batches:
            if reference and batch.is_complete and batch.end >= reference.end:
                batch.reference = reference
    return all_batches


def _iter_references(
    batches: list[DriftBatch], first_of_site: DriftBatch | None, reset_time: str | None
) -> Iterator[DriftBatch]:
    """Yield candidates by priority. A scanner that is added to a site later uses the site's reference."""
    if reset_time:
        yield from (batch for batch in batches if batch.is_complete and batch.end >= reset_time)
    if first_of_site:
        if batches[0].start <= first_of_site.end:
            yield from (batch for batch in batches if batch.is_accepted)
        yield first_of_site
