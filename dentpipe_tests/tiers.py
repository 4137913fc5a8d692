"""A pytest plugin that gives each test one tier marker, and adds the option `--fail-on-skip`."""

import pytest

from dentpipe_tests.isolation import NO_NAMESPACES_REASON

TIERS = ("unit", "integration", "deployment")
INTEGRATION_FIXTURES = {"cli", "page", "shared_data"}
NO_SAMPLE_DATA_REASON = "../shared/data does not exist"
ALLOWED_SKIP_REASONS = (NO_SAMPLE_DATA_REASON, NO_NAMESPACES_REASON)
"""What CI cannot install."""


def pytest_addoption(parser):
    help_text = "fail a test that skips, unless the sample data or namespaces are unavailable"
    parser.addoption("--fail-on-skip", action="store_true", help=help_text)


@pytest.hookimpl(tryfirst=True)  # Before `-m` deselects tests.
def pytest_collection_modifyitems(items):
    for item in items:
        if not any(map(item.get_closest_marker, TIERS)):
            item.add_marker("unit" if INTEGRATION_FIXTURES.isdisjoint(item.fixturenames) else "integration")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


def fail_if_skipped(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("fail_on_skip"):
        _, _, skip_reason = report.longrepr
        if not skip_reason.endswith(ALLOWED_SKIP_REASONS):
            report.outcome, report.longrepr = "failed", f"--fail-on-skip does not allow this. {skip_reason}"
    return report
