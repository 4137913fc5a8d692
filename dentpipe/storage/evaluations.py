"""The evaluations of this home, and a cache of the registry's versions and promotions from the last sync."""

from typing import Any

from dentpipe.storage.files import list_entries, read_json, write_json
from dentpipe.storage.home import Home

type Row = dict[str, Any]


def write_evaluation(home: Home, evaluation: Row) -> None:
    write_json(home.evaluations_directory / f"{evaluation['id']}.json", evaluation)


def read_evaluations(home: Home) -> list[Row]:
    """Return the evaluations, oldest first. They contain aggregates and no pseudonyms."""
    rows = [read_json(home.evaluations_directory / name) for name in list_entries(home.evaluations_directory)]
    return sorted(rows, key=lambda row: row["at"])


def find_latest_evaluation(home: Home, model: str, challenger: int, champion: int) -> Row | None:
    key, rows = (model, challenger, champion), reversed(read_evaluations(home))
    return next((row for row in rows if (row["model"], row["challenger"], row["champion"]) == key), None)


def read_registry_cache(home: Home) -> dict[str, list[Row]]:
    return read_json(home.registry_cache_path) or {"versions": [], "promotions": []}


def write_registry_cache(home: Home, versions: list[Row], promotions: list[Row]) -> None:
    if (cache := {"versions": versions, "promotions": promotions}) != read_registry_cache(home):
        write_json(home.registry_cache_path, cache)
