"""Snapshots of a home's results by scan hash, which are equal for two homes that processed the same scans."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path

from dentpipe import warehouse

_VOLATILE_FIELDS = ("at", "computed_at", "arrived_at", "seconds", "patient_id", "cohort", "site")


def snapshot_results(home):
    """Return `{scan hash: {relative path: content}}`. JSON files are parsed, and other files are hashed."""
    snapshot = defaultdict(dict)
    for path in filter(Path.is_file, home.patients_directory.glob("*/*/**/*")):
        _, scan_hash, *name = path_parts = path.relative_to(home.patients_directory).parts
        if name != ["scan.json"] and not any(part.startswith(".") for part in path_parts):
            content, is_json = path.read_bytes(), path.suffix in (".json", ".refused")
            snapshot[scan_hash]["/".join(name)] = (
                _drop_volatile_fields(json.loads(content)) if is_json else hashlib.sha256(content).hexdigest()
            )
    return dict(snapshot)


def snapshot_home(home):
    """Like `snapshot_results`, with each scan's rows in the marts."""
    snapshot = snapshot_results(home)
    with warehouse.connect(home) as connection:
        for mart in ("teeth", "lesions", "scores"):
            table = connection.sql(f"from {mart}")
            for row_values in sorted(table.fetchall(), key=str):
                row = _drop_volatile_fields(dict(zip(table.columns, row_values, strict=True)))
                snapshot.setdefault(row["scan_id"], {}).setdefault(mart, []).append(row)
    return snapshot


def assert_same_snapshot(home, reference, *, scans):
    """Assert that `home` has `scans` scans, each with the same results as in the home `reference`."""
    actual, expected = snapshot_home(home), snapshot_home(reference)
    assert len(actual) == scans, f"Expected {scans} scans; got {len(actual)}."
    for scan_hash, results in actual.items():
        expected_results = expected[scan_hash]
        names = [
            name for name in results | expected_results if results.get(name) != expected_results.get(name)
        ]
        assert not names, f"Scan {scan_hash} differs in {names}."


def _drop_volatile_fields(record):
    return {name: value for name, value in record.items() if name not in _VOLATILE_FIELDS}
