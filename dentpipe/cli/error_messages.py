"""The messages for failed commands."""

from dentpipe.errors import DentpipeError, is_disk_full, list_causes

_RESUME_HINT = "Completed work is kept; repeat the command to resume."


def format_error(error: Exception) -> str | None:
    """Return a message for a user error, a full disk or a database error, or None for a bug."""
    if is_disk_full(error) or _is_home_disk_full():
        return f"The disk is full. Free some space. {_RESUME_HINT}"
    if isinstance(error, DentpipeError | OSError):
        return str(error)
    if causes := [cause for cause in list_causes(error) if type(cause).__name__ == "OperationalError"]:
        reason = str(causes[-1]).strip().partition("\n")[0]  # The last is the driver's.
        return f"A database operation failed ({reason}). {_RESUME_HINT}"
    return None


def _is_home_disk_full() -> bool:
    from dentpipe.storage.home import Home

    try:
        Home.locate().check_free_space()
    except (DentpipeError, OSError, ValueError) as error:
        return is_disk_full(error)
    return False
