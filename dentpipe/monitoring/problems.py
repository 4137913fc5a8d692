"""The problems that cohort checks report, and their dismissals."""

from dataclasses import dataclass
from functools import cached_property

from dentpipe.storage.files import compute_fingerprint, get_timestamp, read_json, write_json
from dentpipe.storage.home import Home


@dataclass(frozen=True, kw_only=True)
class Problem:
    check: str
    where: str
    """The cohort, or for drift the site."""
    message: str
    patients: list[str]
    page: str
    """The URL path of its dashboard page."""
    cause: object
    """JSON-serializable. It is part of `id`, so a change makes a new problem."""

    @cached_property
    def id(self) -> str:
        return compute_fingerprint(self.check, self.where, self.cause)

    def to_dict(self) -> dict[str, object]:
        return {"where": self.where, "message": self.message, "patients": self.patients}


def read_dismissals(home: Home) -> dict[str, str]:
    """Return the time of each dismissal, by problem id."""
    return read_json(home.dismissals_path) or {}


def set_dismissed(home: Home, problem_id: str, is_dismissed: bool) -> None:
    with home.lock("qa"):
        dismissals = {key: timestamp for key, timestamp in read_dismissals(home).items() if key != problem_id}
        write_json(home.dismissals_path, dismissals | ({problem_id: get_timestamp()} if is_dismissed else {}))
