"""One attempt to compute a scan, with its failure recorded and a possible crash isolated in a subprocess."""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Collection

from dentpipe.errors import ErrorCode, is_disk_full
from dentpipe.pipeline.status import PROCESS_KILLED_MESSAGE, ScanStatus, get_scan_status
from dentpipe.storage.champions import ModelSet
from dentpipe.storage.files import remove_partial_writes
from dentpipe.storage.home import Home
from dentpipe.storage.scans import StoredScan


def process_scan(
    home: Home,
    status: ScanStatus,
    models: ModelSet,
    steps: Collection[str],
    on_error: Callable[[str], object],
) -> ScanStatus:
    """Compute the missing `steps` and return the new status. `on_error` receives a failure's traceback."""
    from dentpipe.pipeline.runner import compute_results

    scan, attempts = status.scan, status.attempts
    remove_partial_writes(scan.directory)
    try:
        # If this process is killed while the subprocess runs, no attempt is counted.
        if status.was_interrupted and compute_in_subprocess(home, scan, models, steps) < 0:
            return _record_failure(status, models, PROCESS_KILLED_MESSAGE, ErrorCode.PROCESS_KILLED)
        status.write_attempts(attempts.count + 1)
        compute_results(home, scan.reload_entries(), models, steps)
    except BaseException as error:
        if is_disk_full(error) or not isinstance(error, Exception):  # Not caused by the scan.
            status.write_attempts(attempts.count, attempts.error, attempts.error_code)
            raise
        on_error(traceback.format_exc())
        return _record_failure(status, models, f"{type(error).__name__}: {error}", ErrorCode.STEP_FAILED)
    status.write_attempts(0)
    return get_scan_status(scan.reload_entries(), models)


def compute_in_subprocess(home: Home, scan: StoredScan, models: ModelSet, steps: Collection[str]) -> int:
    """Compute `steps` for `scan` in a subprocess. Return its exit code, negative if a signal ended it."""
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdin
        pickle.dump((home, scan, models, steps), process.stdin)
        process.stdin.flush()
        return process.wait()


def _record_failure(previous: ScanStatus, models: ModelSet, message: str, code: ErrorCode) -> ScanStatus:
    current_status = get_scan_status(previous.scan.reload_entries(), models)
    made_progress = current_status.attempts.missing != previous.attempts.missing
    current_status.write_attempts(1 if made_progress else previous.attempts.count + 1, message, code)
    return get_scan_status(previous.scan.reload_entries(), models)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end of the pipe closes.
    os._exit(1)


if __name__ == "__main__":
    arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    from dentpipe.pipeline.runner import compute_results

    compute_results(*arguments)
