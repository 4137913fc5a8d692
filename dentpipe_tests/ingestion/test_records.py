"""Compatibility with the identity store of format-1 homes."""

import sqlite3
from contextlib import closing

import pytest

from dentpipe.errors import ErrorCode
from dentpipe.ingestion.identity_store import IdentityStore
from dentpipe.ingestion.source import ScanSource
from dentpipe_tests import builders as build


def write_partial_series(directory):
    build.write_series(directory / "a")
    build.write_series(directory / "b")[0].unlink()


def write_orientation_conflict(directory):
    build.write_image(directory / "a.png")
    build.write_image(directory / "b.png")
    (directory / "manifest.csv").write_text("file,orientation\na.png,RF")


def write_invalid_file(directory):
    (directory / "a.png").write_text("text")


@pytest.mark.parametrize(
    ("write_sources", "remediation", "code"),
    [
        (write_partial_series, "Remove it. The longer series is kept.", ErrorCode.PARTIAL_SERIES),
        (
            write_orientation_conflict,
            "State this copy's orientation in the manifest too, or remove it.",
            ErrorCode.ORIENTATION_CONFLICT,
        ),
        (write_invalid_file, "Copy or export it again.", ErrorCode.UNUSABLE_SCAN),
    ],
)
def test_legacy_rejection_text_maps_to_code_and_is_not_reread(
    write_sources, remediation, code, source_directory, ingest, home, monkeypatch
):
    write_sources(source_directory)
    (problem,) = ingest().problems
    with closing(sqlite3.connect(home.identity_database)) as database, database:
        legacy_message = f"scan\nLegacy reason.\n{remediation}"
        database.execute("update arrivals set problem = ? where id = ?", [legacy_message, problem["id"]])
    monkeypatch.setattr(ScanSource, "read_scan", lambda _: pytest.fail("read again"))

    assert ingest().problems == [problem | {"reason": "Legacy reason.", "remedy": remediation}]
    with IdentityStore(home) as identity_store:
        assert identity_store.get_source(problem["id"]).rejection.code == code


def test_pseudonyms_equal_those_of_first_release(home):
    with IdentityStore(home) as identity_store:
        identity_store.set_value("secret", "ab" * 32)
    with IdentityStore(home) as identity_store:
        assert identity_store.compute_pseudonym("St Mary", "00731") == "p-30fa402ce7d2"
        assert identity_store.compute_scan_pseudonym("0" * 32) == "p-f318259f06f4"
        assert identity_store.get_site_label("St Mary", []) == "s-a4cae016"
