"""Step results, each in a directory named by its cache key, and the attempts to compute them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dentpipe.errors import ErrorCode, UnusableScanError
from dentpipe.storage.files import create_atomic_directory, get_timestamp, read_json, write_json
from dentpipe.storage.quarantine import QuarantineRecord
from dentpipe.storage.records import Record
from dentpipe.storage.scans import StoredScan

RESULT_FILENAME = "result.json"
ATTEMPTS_FILENAME = "attempts.json"
REJECTION_SUFFIX = ".refused"
_V1_PROCESS_KILLED_MESSAGE = "The process ended before the scan was done. It may have run out of memory."


@dataclass(frozen=True)
class StepResult:
    """The result of one step for one scan, computed or not. A rejection is cached under `key` too."""

    scan: StoredScan
    step: str
    code_version: str
    key: str
    weights_hashes: Mapping[str, str]
    """Of every model that the result depends on, by task, in dependency order."""

    @property
    def name(self) -> str:
        return f"{self.step}-{self.key}"

    @property
    def directory(self) -> Path:
        return self.scan.directory / self.name

    @property
    def summary_path(self) -> str:
        return f"{self.scan.location}/{self.name}/{RESULT_FILENAME}"

    @property
    def is_done(self) -> bool:
        return self.name in self.scan.entries

    @property
    def is_rejected(self) -> bool:
        return self.name + REJECTION_SUFFIX in self.scan.entries

    @property
    def is_missing(self) -> bool:
        return not (self.is_done or self.is_rejected)

    def get_path(self, filename: str) -> Path:
        return self.directory / filename

    def read_summary(self) -> dict[str, Any]:
        return read_json(self.summary_path)

    @contextmanager
    def open_writer(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield a directory and a summary to fill, which are committed atomically."""
        summary = {
            "scan": self.scan.record.content_hash,
            "step": self.step,
            "key": self.key,
            "code_version": self.code_version,
            "weights": dict(self.weights_hashes),
            "computed_at": get_timestamp(),
        }
        with create_atomic_directory(self.directory) as temp_directory:
            yield temp_directory, summary
            write_json(temp_directory / RESULT_FILENAME, summary)

    def write_rejection(self, error: UnusableScanError) -> None:
        fields = {"reason": error.reason, "remedy": error.remediation, "at": get_timestamp()}
        write_json(self.scan.directory / (self.name + REJECTION_SUFFIX), fields)

    def read_rejection(self) -> QuarantineRecord:
        record, fields = self.scan.record, read_json(self.scan.directory / (self.name + REJECTION_SUFFIX))
        fields |= {"patient": record.patient, "cohort": record.cohort, "site": record.site}
        return QuarantineRecord(id=record.content_hash, step=self.step, **fields)


type StepResults = dict[str, StepResult]


class Attempts(Record):
    """The attempts to compute a scan. Written before each starts, so that a killed process is counted."""

    SCHEMA_VERSION = 2

    missing: list[str]
    """The results to compute. The count restarts when they change: on progress, or a new model or label."""
    count: int = 0
    error: str | None = None
    error_code: ErrorCode | None = None

    @classmethod
    def migrate(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1 and data["error"]:
            was_killed = data["error"] == _V1_PROCESS_KILLED_MESSAGE
            data["error_code"] = ErrorCode.PROCESS_KILLED if was_killed else ErrorCode.STEP_FAILED
        return data


def read_attempts(scan: StoredScan) -> Attempts | None:
    return Attempts.read(get_attempts_path(scan)) if ATTEMPTS_FILENAME in scan.entries else None


def get_attempts_path(scan: StoredScan) -> Path:
    return scan.directory / ATTEMPTS_FILENAME


def list_result_paths(scan: StoredScan) -> dict[Path, str]:
    """Return the path of every stored result and rejection of `scan`, with its `StepResult.name`."""
    names_by_path = {scan.directory / entry: entry.removesuffix(REJECTION_SUFFIX) for entry in scan.entries}
    return {path: name for path, name in names_by_path.items() if "." not in name}
