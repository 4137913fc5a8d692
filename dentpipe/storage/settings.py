"""The thresholds of the cohort checks. `checks.toml` in the home overrides the defaults."""

import tomllib
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from dentpipe.errors import DentpipeError
from dentpipe.storage.home import Home
from dentpipe.tasks.registry import get_rules, get_tasks

type Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, validate_default=True, defer_build=True
    )

    quarantine_rate: Fraction = 0.1
    backlog_hours: Annotated[float, Field(ge=0)] = 24
    notes: list[str] = []
    """The rules whose findings fail no check."""
    accuracy: dict[str, dict[str, Fraction]] = {}
    """The minimum mean of each metric, by task."""

    @field_validator("notes")
    @classmethod
    def _validate_rules(cls, rules: list[str]) -> list[str]:
        if unknown_rules := [rule for rule in rules if rule not in get_rules()]:
            raise ValueError(f"unknown rule {unknown_rules[0]!r}; expected one of {', '.join(get_rules())}")
        return rules

    @field_validator("accuracy")
    @classmethod
    def _merge_minimums(cls, overrides: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
        defaults = {
            name: {metric.name: metric.minimum for metric in task.metrics if metric.minimum is not None}
            for name, task in get_tasks().items()
        }
        known_names, override_names = (
            [f"{task}.{name}" for task in table for name in table[task]] for table in (defaults, overrides)
        )
        if unknown_names := [name for name in override_names if name not in known_names]:
            raise ValueError(f"unknown metric {unknown_names[0]!r}; expected one of {', '.join(known_names)}")
        return {name: minimums | overrides.get(name, {}) for name, minimums in defaults.items()}


def read_settings(home: Home) -> Settings:
    path = home.settings_path
    try:
        return Settings.model_validate(tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {})
    except ValidationError as error:
        detail = error.errors()[0]
        name, message = ".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            message = f"unknown setting; expected one of {', '.join(Settings.model_fields)}"
        raise DentpipeError(f"Invalid `{name}` in {path.name}: {message}.") from None
    except ValueError as error:
        raise DentpipeError(f"Cannot parse {path.name}: {error}.") from None
