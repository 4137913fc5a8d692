"""Map between pseudonyms, hospital patient ids and source paths."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from dentpipe.errors import DentpipeError
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.records import SourceState


@dataclass(frozen=True)
class LookupResult:
    pseudonym: str | None
    """None for a site, or for a quarantined file that has no patient."""
    site: str | None = None
    patient_id: str | None = None
    scans: dict[str, list[str]] = field(default_factory=dict)
    """Source paths by content hash."""
    quarantined: dict[str, list[str]] = field(default_factory=dict)
    """Source paths by quarantine id."""


def look_up_patients(identities: IdentityStore, query: str) -> list[LookupResult]:
    """Resolve `query`: a pseudonym, hospital id, content hash, quarantine id, site label or source path."""
    text = os.fsencode(query).decode(errors="replace")  # A path need not be valid UTF-8.
    pseudonyms = [text] if identities.get_patient(text) else identities.list_pseudonyms(text)
    records = [] if pseudonyms else identities.list_sources(text)
    # A mistyped id must not match a directory of patients.
    if not pseudonyms and not records and ("/" in query or Path(query).is_file()):
        records = list(identities.iter_sources_under(query if "://" in query else os.path.abspath(query)))  # noqa: PTH100
    pseudonyms += sorted({record.patient for record in records if record.patient})
    results = [_build_lookup_result(identities, pseudonym) for pseudonym in pseudonyms]
    unassigned_paths = [{record.id: [record.path]} for record in records if not record.patient]
    results += [LookupResult(None, quarantined=paths) for paths in unassigned_paths]
    if site := identities.get_site_name(text):
        results.append(LookupResult(None, site=site))
    if not results:
        raise DentpipeError("This home has no patient, scan or quarantine entry with that id.")
    return results


def _build_lookup_result(identities: IdentityStore, pseudonym: str) -> LookupResult:
    site, patient_id = identities.get_patient(pseudonym) or (None, None)
    result = LookupResult(pseudonym, site, patient_id)
    for record in identities.list_sources(pseudonym):
        if record.state == SourceState.REJECTED:
            result.quarantined[record.id] = [record.path]
        elif record.scan_hash:
            result.scans.setdefault(record.scan_hash, []).append(record.path)
    return result
