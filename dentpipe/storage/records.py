"""The base class of stored records. A field's alias is its JSON key, which must never change."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from dentpipe.errors import DentpipeError
from dentpipe.storage.files import read_json, write_json

VERSION_KEY = "schema_version"


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True, defer_build=True
    )
    SCHEMA_VERSION: ClassVar[int] = 1
    """Written under VERSION_KEY if above 1. A subclass that increments it overrides `migrate`."""

    @classmethod
    def read(cls, path: Path | str) -> Self | None:
        """Return the record at `path`, or None if the file does not exist."""
        fields = read_json(path)
        return None if fields is None else cls.from_stored(fields)

    @classmethod
    def from_stored(cls, data: dict[str, Any]) -> Self:
        if (version := data.pop(VERSION_KEY, 1)) > cls.SCHEMA_VERSION:
            raise DentpipeError(
                f"A stored {cls.__name__} has {VERSION_KEY}={version}; this release reads up to "
                f"{cls.SCHEMA_VERSION}. Upgrade dentpipe."
            )
        return cls.model_validate(cls.migrate(data, version))

    @classmethod
    def migrate(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert `data` from schema `version` to the current schema."""
        return data

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump()

    def to_stored(self) -> dict[str, Any]:
        return self.to_dict() | ({VERSION_KEY: self.SCHEMA_VERSION} if self.SCHEMA_VERSION > 1 else {})

    def write(self, path: Path) -> None:
        write_json(path, self.to_stored())
