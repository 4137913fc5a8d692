"""The ingestion side of erasing a patient."""

from dentpipe.errors import DentpipeError
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.lookup import look_up_patients
from dentpipe.ingestion.writer import IngestWriter
from dentpipe.storage.scans import list_patient_scans


def resolve_pseudonym(identities: IdentityStore, query: str, site: str | None) -> str:
    """Return the one patient that `query` identifies. With `site`, the patient need not be ingested yet."""
    has_sources = any(record.patient == query for record in identities.list_sources(query))
    if has_sources or identities.get_patient(query) or identities.has_tombstone(query):
        return query
    if site := (site or "").strip():
        return identities.compute_pseudonym(identities.get_site_name(site) or site, query)
    pseudonyms = [match.pseudonym for match in look_up_patients(identities, query) if match.pseudonym]
    if len(pseudonyms) != 1:
        raise DentpipeError(f"The id matches {len(pseudonyms)} patients. Add --site, or pass a pseudonym.")
    return pseudonyms[0]


def add_patient_tombstones(writer: IngestWriter, pseudonym: str) -> list[str]:
    """Block re-ingestion of the patient and their scans, clear their quarantine, and return the scan hashes.

    Tombstones are HMACs. Call `IdentityStore.erase_patient` last, so that the erasure can be retried.
    """
    identities = writer.identities
    content_hashes = [scan.record.content_hash for scan in list_patient_scans(writer.home, pseudonym)]
    records = [record for key in (pseudonym, *content_hashes) for record in identities.list_sources(key)]
    dedup_keys = [key for content_hash in content_hashes for key in identities.list_dedup_keys(content_hash)]
    identities.add_tombstones(
        pseudonym, *content_hashes, *dedup_keys, *(record.files_key for record in records)
    )
    for record in records:
        writer.remove_source(record.id)
    identities.commit()
    return content_hashes
