"""The directory that holds all state: its layout and its locks. It can be moved or copied."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from dentpipe.errors import DentpipeError
from dentpipe.storage.files import compute_fingerprint, list_entries, read_json, write_json

FORMAT_VERSION = 1
MARKER_FILENAME = "dentpipe.json"
MIN_FREE_BYTES = 32 * 2**20


def get_patient_lock_name(patient: str) -> str:
    """Patients share 4,096 locks, so that a lock's file name does not identify an erased patient."""
    return f"patient-{compute_fingerprint(patient)[:3]}"


@dataclass(frozen=True)
class _HomePath:
    """A descriptor for a path relative to `Home.root`."""

    relative_path: str

    def __get__(self, home: Home, owner: type | None = None) -> Path:
        return home.root / self.relative_path


@dataclass(frozen=True)
class Home:
    root: Path

    vault_directory = _HomePath("vault")  # The only directory with identifying data.
    identity_database = _HomePath("vault/vault.sqlite")
    ingest_temp_directory = _HomePath("vault/scratch")
    inbox_state_path = _HomePath("vault/inbox.json")
    patients_directory = _HomePath("patients")
    quarantine_directory = _HomePath("quarantine")
    models_directory = _HomePath("models")
    champions_path = _HomePath("models/champions.json")
    registry_cache_path = _HomePath("models/catalogue.json")
    training_directory = _HomePath("training")
    evaluations_directory = _HomePath("evaluations")
    warehouse_path = _HomePath("warehouse.duckdb")
    warehouse_marker_path = _HomePath("dbt/built.json")
    dbt_build_directory = _HomePath("dbt/workbench")
    dbt_target_directory = _HomePath("dbt/target")
    logs_directory = _HomePath("logs")
    dagster_directory = _HomePath("dagster")
    mlflow_database = _HomePath("mlflow/mlflow.db")
    mlflow_artifacts_directory = _HomePath("mlflow/artifacts")
    mlflow_sync_marker_path = _HomePath("mlflow/synced.json")
    mlflow_root_marker_path = _HomePath("mlflow/artifact-root.json")
    settings_path = _HomePath("checks.toml")
    drift_references_path = _HomePath("qa/references.json")
    dismissals_path = _HomePath("qa/dismissed.json")
    report_marker_path = _HomePath("qa/reported.json")

    @classmethod
    def open(cls, root: Path | None = None) -> Self:
        """Open or create the home at `root` (default: DENTPIPE_HOME), and set the process's umask to 077."""
        home = cls.locate(root)
        os.umask(0o077)
        home.root.mkdir(parents=True, exist_ok=True)
        home.root.chmod(0o700)
        if not home.exists():
            write_json(home.root / MARKER_FILENAME, {"format": FORMAT_VERSION})
        home.vault_directory.mkdir(exist_ok=True)
        return home

    @classmethod
    def locate(cls, root: Path | None = None) -> Self:
        """Like `open`, but read-only."""
        home = cls(Path(root or os.environ.get("DENTPIPE_HOME") or "~/.dentpipe").expanduser().resolve())
        entries = set(list_entries(home.root)) - {"lost+found"}
        marker = read_json(home.root / MARKER_FILENAME)
        if marker is None and entries:
            raise DentpipeError(
                f"{home.root} is not a dentpipe home: it is not empty and has no {MARKER_FILENAME}. "
                "Set DENTPIPE_HOME to a new or empty directory."
            )
        if marker is not None and marker["format"] > FORMAT_VERSION:
            raise DentpipeError(
                f"{home.root} has format {marker['format']}; this release reads format {FORMAT_VERSION}. "
                "It was not modified. Upgrade dentpipe."
            )
        return home

    def exists(self) -> bool:
        return (self.root / MARKER_FILENAME).exists()

    def check_free_space(self) -> None:
        """Raise ENOSPC below MIN_FREE_BYTES, because the databases report a full disk inconsistently."""
        if shutil.disk_usage(self.root).free < MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def get_model_directory(self, weights_hash: str) -> Path:
        return self.models_directory / weights_hash

    def get_webhook_state_path(self, topic: str) -> Path:
        return self.root / "qa" / f"sent-{topic}.json"

    @property
    def inbox_directory(self) -> Path:
        """DENTPIPE_INBOX, or a sibling of `root`. Not in the home, since its files identify patients."""
        default_path = self.root.with_name(f"{self.root.name.lstrip('.')}-inbox")
        inbox_path = Path(os.environ.get("DENTPIPE_INBOX") or default_path).expanduser().resolve()
        if inbox_path.is_relative_to(self.root) or self.root.is_relative_to(inbox_path):
            raise DentpipeError("DENTPIPE_INBOX and DENTPIPE_HOME must not be inside one another.")
        return inbox_path

    @contextmanager
    def lock(self, name: str = "run") -> Iterator[None]:
        """Hold the inter-process lock `name`. It is reentrant, and is released if the process is killed."""
        lock = self._get_lock(name)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            print(f"Waiting for another dentpipe process that holds the lock {name!r}.", file=sys.stderr)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def lock_patient(self, patient: str) -> AbstractContextManager[object]:
        """Return the lock to hold while a patient's results are computed or removed."""
        return self._get_lock(get_patient_lock_name(patient))

    def is_locked(self, name: str = "run") -> bool:
        """Return whether another process holds the lock `name`."""
        try:
            with self._get_lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _get_lock(self, name: str) -> FileLock:
        return FileLock(self.root / "locks" / name, mode=0o600, is_singleton=True)
