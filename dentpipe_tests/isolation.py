"""Support for tests that need the namespaces that the script `isolate` creates."""

import os
import subprocess
from contextlib import contextmanager

import pytest

NO_NAMESPACES_REASON = "the system does not allow user, network and mount namespaces"


def require_namespaces():
    """Skip the test unless pytest runs under `isolate`, with loopback as the only network interface."""
    if (is_isolated := os.environ.get("DENTPIPE_TESTS_ISOLATED")) != "1":
        pytest.skip(NO_NAMESPACES_REASON if is_isolated else "run pytest through dentpipe_tests/isolate")
    link_listing = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
    assert [line.split()[0] for line in link_listing.splitlines()] == ["lo"]


@contextmanager
def mount_file_system(source, target, *options):
    require_namespaces()
    subprocess.run(["mount", *options, source, target], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", target], check=True)
