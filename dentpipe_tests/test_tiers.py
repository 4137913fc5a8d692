from types import SimpleNamespace

import pytest

from dentpipe_tests.tiers import NO_SAMPLE_DATA_REASON, fail_if_skipped


@pytest.mark.parametrize(
    ("fail_on_skip", "reason", "expected"),
    [
        (True, "Chromium is not installed", "failed"),
        (True, NO_SAMPLE_DATA_REASON, "skipped"),
        (False, "Chromium is not installed", "skipped"),
    ],
)
def test_fail_on_skip_allows_only_the_listed_reasons(fail_on_skip, reason, expected):
    report = pytest.CollectReport(
        "test_example.py", "skipped", ("test_example.py", 1, f"Skipped: {reason}"), []
    )
    config = SimpleNamespace(getoption={"fail_on_skip": fail_on_skip}.get)
    assert fail_if_skipped(report, config).outcome == expected


def test_marker_is_unit_by_default(request):
    assert [marker.name for marker in request.node.iter_markers()] == ["unit"]


def test_marker_is_integration_with_the_cli_fixture(request, cli):
    assert [marker.name for marker in request.node.iter_markers()] == ["integration"]
