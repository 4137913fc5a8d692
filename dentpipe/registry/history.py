"""The changes of champion, stored as registered-model tags so that homes on one server share them."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Self

from pydantic import Field

from dentpipe.storage.files import get_timestamp
from dentpipe.storage.records import Record

_HISTORY_TAG_PREFIX = "history."
PENDING_CHANGE_TAG = "pending_change"
"""Holds a change from before the alias is set until the change is in the history."""


class Action(StrEnum):
    START = "start"
    PROMOTE = "promote"
    FORCE = "force"
    ROLLBACK = "rollback"
    OUTSIDE = "outside"
    """The alias was set directly in MLflow."""


class ChampionChange(Record):
    model: str
    number: int
    action: Action
    from_version: int | None
    to_version: int
    by: str
    reason: str | None = None
    evaluation: str | None = None
    evidence: str | None = None
    created_at: str = Field(alias="at", default_factory=get_timestamp)

    @classmethod
    def parse_tags(cls, tags: Mapping[str, str]) -> list[Self]:
        changes = [cls.model_validate_json(tags[key]) for key in tags if key.startswith(_HISTORY_TAG_PREFIX)]
        return sorted(changes, key=lambda change: change.number)

    @property
    def tag_key(self) -> str:
        return f"{_HISTORY_TAG_PREFIX}{self.number:04d}"


def replay_history(history: Sequence[ChampionChange]) -> list[int]:
    """Return the champions that no rollback has undone, oldest first."""
    versions: list[int] = []
    for change in history:
        if change.action == Action.ROLLBACK:
            while versions[-1] != change.to_version:
                versions.pop()
        else:
            versions.append(change.to_version)
    return versions
