"""Errors that are shown to a user as a message, without a traceback."""

import errno
from enum import StrEnum


class ErrorCode(StrEnum):
    """Stored with an error message, so that logic never depends on the message text."""

    UNUSABLE_SCAN = "unusable_scan"
    PARTIAL_SERIES = "partial_series"
    ORIENTATION_CONFLICT = "orientation_conflict"
    STEP_FAILED = "step_failed"
    PROCESS_KILLED = "process_killed"


class DentpipeError(Exception):
    """An error that the user can fix. The message never contains a patient id or a source path."""


class UnusableScanError(DentpipeError):
    """A scan that is rejected by ingestion or by a model."""

    def __init__(self, reason: str, remediation: str, code: ErrorCode = ErrorCode.UNUSABLE_SCAN) -> None:
        super().__init__(reason, remediation, code)
        self.reason = reason
        self.remediation = remediation
        self.code = code

    def __str__(self) -> str:
        return f"{self.reason} {self.remediation}"


def list_causes(error: BaseException | None) -> list[BaseException]:
    """Return `error` and its chain of causes. Dagster creates cyclic chains, so repeats end the list."""
    causes = []
    while error and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


def is_disk_full(error: BaseException) -> bool:
    error_numbers = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return any(isinstance(cause, OSError) and cause.errno in error_numbers for cause in list_causes(error))
