"""All identifying data and the pseudonym secret, in one SQLite database."""

import hmac
import json
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

from dentpipe.ingestion.records import DicomReferences, SourceRecord, SourceState
from dentpipe.storage.home import Home

if TYPE_CHECKING:
    from dentpipe.ingestion.files import SourceFile

_SCHEMA = """
create table if not exists marks (key text primary key, value text) without rowid;
create table if not exists files (key text primary key, stamp text, facts text) without rowid;
create table if not exists patients (pseudonym text primary key, site text, id text, born text);
create table if not exists scans (hash text primary key, patient text, original text);
create table if not exists traits (key text primary key, scan text) without rowid;
create table if not exists arrivals (
    id text primary key, cohort text, root blob, path blob, signature text, state text, patient text,
    named integer, scan text, lineage text, labels text, contests text, problem text, present integer
);
create index if not exists patients_by_id on patients (id);
create index if not exists scans_by_patient on scans (patient);
create index if not exists traits_by_scan on traits (scan);
create index if not exists arrivals_by_scan on arrivals (scan);
create index if not exists arrivals_by_patient on arrivals (patient);
create index if not exists arrivals_by_dispute on arrivals (contests);
create index if not exists arrivals_by_path on arrivals (path);
"""


class IdentityStore:
    def __init__(self, home: Home, *, in_memory: bool = False) -> None:
        """With `in_memory`, or if the home does not exist, changes are not persisted."""
        path, is_on_disk = home.identity_database, home.vault_directory.is_dir() and not in_memory
        self._db = sqlite3.connect(path if is_on_disk else ":memory:", timeout=60)
        self._committed_at = 0.0
        if in_memory and path.exists():
            with closing(sqlite3.connect(path, timeout=60)) as source_db:
                source_db.backup(self._db)
        self._db.execute("pragma secure_delete = on")
        self._db.executescript(_SCHEMA)
        if self.get_value("secret") is None:
            self._db.execute("insert or ignore into marks values ('secret', ?)", [secrets.token_hex(32)])
            self.commit()
        self._secret = bytes.fromhex(self.get_value("secret") or "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.commit()
        self._db.close()

    def commit(self, *, min_interval_seconds: float = 0) -> None:
        """Commits are throttled since each one syncs. The next ingestion redoes any uncommitted work."""
        if time.monotonic() - self._committed_at >= min_interval_seconds:
            self._db.commit()
            self._committed_at = time.monotonic()

    def compute_hmac(self, *parts: object) -> str:
        """Return a keyed hash. Never change a literal in `parts`: pseudonyms, UIDs and keys depend on it."""
        return hmac.digest(self._secret, json.dumps(parts).encode(), "sha256").hex()[:32]

    def compute_pseudonym(self, site: str, patient_id: str) -> str:
        return f"p-{self.compute_hmac('patient', site.casefold(), patient_id)[:12]}"

    def compute_scan_pseudonym(self, content_hash: str) -> str:
        """Return the pseudonym of a scan that has no patient id."""
        return f"p-{self.compute_hmac('scan', content_hash)[:12]}"

    def get_value(self, key: str) -> str | None:
        return self._query_value("select value from marks where key = ?", key)

    def set_value(self, key: str, value: str = "") -> None:
        self._db.execute("replace into marks values (?, ?)", [key, value])

    def get_site_label(self, site: str, public_names: Iterable[str]) -> str:
        """Return the stored name of `site`: a pseudonym, unless it is one of `public_names`."""
        key = self.compute_hmac("site", site.casefold())
        if (label := self.get_value(key)) is None:
            label = {name.casefold(): name for name in public_names}.get(site.casefold(), f"s-{key[:8]}")
            self.set_value(key, label)
            self.set_value(f"site {label}", site)
        return label

    def get_site_name(self, label: str) -> str | None:
        return self.get_value(f"site {label}")

    def has_tombstone(self, *keys: str | None) -> bool:
        """Return whether any of `keys` (pseudonyms, content hashes, dedup or files keys) was erased."""
        return any(key and self.get_value(self.compute_hmac("forgotten", key)) is not None for key in keys)

    def add_tombstones(self, *keys: str) -> None:
        for key in keys:
            self.set_value(self.compute_hmac("forgotten", key))

    def get_cached_metadata(self, file: SourceFile, compute: Callable[[], Any]) -> Any:
        key, signature = self.compute_hmac(file.path), file.signature
        if cached_json := self._query_value(
            "select facts from files where key = ? and stamp = ?", key, signature
        ):
            return json.loads(cached_json)
        value = compute()
        self._db.execute("replace into files values (?, ?, ?)", [key, signature, json.dumps(value)])
        return value

    def add_patient(self, pseudonym: str, site: str, patient_id: str, birth_date: str | None) -> str | None:
        """Return the first birth date recorded for this patient."""
        return self._query_value(
            "insert into patients values (?, ?, ?, ?) on conflict do update "
            "set born = coalesce(born, excluded.born) returning born",
            *(pseudonym, site, patient_id, birth_date),
        )

    def get_patient(self, pseudonym: str) -> tuple[str, str] | None:
        """Return the site and the hospital's patient id."""
        return self._db.execute("select site, id from patients where pseudonym = ?", [pseudonym]).fetchone()

    def list_pseudonyms(self, patient_id: str) -> list[str]:
        return self._query_column("select pseudonym from patients where id = ? order by site", patient_id)

    def get_scan_patient(self, content_hash: str) -> str | None:
        return self._query_value("select patient from scans where hash = ?", content_hash)

    def put_scan(self, content_hash: str, patient: str, references: DicomReferences | None) -> None:
        references_json = json.dumps(references.to_stored() if references else {})
        self._db.execute("replace into scans values (?, ?, ?)", [content_hash, patient, references_json])

    def get_dicom_references(self, content_hash: str) -> DicomReferences | None:
        references_json = self._query_value("select original from scans where hash = ?", content_hash)
        return (
            None
            if references_json in (None, "{}")
            else DicomReferences.from_stored(json.loads(references_json))
        )

    def delete_scan(self, content_hash: str) -> None:
        self._db.execute("delete from scans where hash = ?", [content_hash])
        self._db.execute("delete from traits where scan = ?", [content_hash])

    def put_dedup_key(self, key: str, content_hash: str) -> None:
        """Index a scan under `key`, an HMAC that its other versions share."""
        self._db.execute("replace into traits values (?, ?)", [key, content_hash])

    def find_scan_by_dedup_key(self, key: str) -> str | None:
        return self._query_value("select scan from traits where key = ?", key)

    def list_dedup_keys(self, content_hash: str) -> list[str]:
        return self._query_column("select key from traits where scan = ?", content_hash)

    def put_source(self, record: SourceRecord) -> None:
        row = record.to_dict() | {"root": os.fsencode(record.root), "path": os.fsencode(record.path)}
        row["problem"] = json.dumps(record.rejection.to_stored()) if record.rejection else ""
        self._db.execute(f"replace into arrivals ({', '.join(row)}) values (:{', :'.join(row)})", row)

    def delete_source(self, source_id: str) -> None:
        self._db.execute("delete from arrivals where id = ?", [source_id])

    def get_source(self, source_id: str) -> SourceRecord | None:
        return next(self._query_sources("id = ?", source_id), None)

    def list_sources(self, key: str) -> list[SourceRecord]:
        """Return the sources of `key`: a pseudonym, content hash or quarantine id."""
        return list(self._query_sources("id = ? or scan = ? or patient = ? or contests = ?", *[key] * 4))

    def iter_sources_under(self, path: str) -> Iterator[SourceRecord]:
        prefix = os.fsencode(path)
        return self._query_sources("path = ? or path > ? and path < ?", prefix, prefix + b"/", prefix + b"0")

    def list_source_paths(self, key: str) -> list[str]:
        return sorted({record.path for record in self.list_sources(key)})

    def invalidate_rejections(self) -> None:
        """Make the next ingestion read the quarantined files, even if they are unchanged."""
        self._db.execute("update arrivals set signature = '' where state = ?", [SourceState.REJECTED])
        self._db.execute("""delete from files where facts like '["image", "",%'""")

    def erase_patient(self, pseudonym: str) -> None:
        """Delete the patient's rows, and all cached zip and COCO listings, which contain file names."""
        for content_hash in self._query_column("select hash from scans where patient = ?", pseudonym):
            self.delete_scan(content_hash)
        self._db.execute("delete from patients where pseudonym = ?", [pseudonym])
        self._db.execute("delete from arrivals where patient = ?", [pseudonym])
        self._db.execute("""delete from files where facts like '[[%' or facts like '["coco"%'""")
        self.commit()
        self._db.execute("vacuum")

    def _query_sources(self, condition: str, *parameters: object) -> Iterator[SourceRecord]:
        cursor = self._db.execute(f"select * from arrivals where {condition}", parameters)
        for values in cursor:
            row = dict(sqlite3.Row(cursor, values))
            yield SourceRecord.from_stored(row | {name: os.fsdecode(row[name]) for name in ("root", "path")})

    def _query_column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self._db.execute(query, parameters)]

    def _query_value(self, query: str, *parameters: object) -> Any:
        return next(iter(self._query_column(query, *parameters)), None)
