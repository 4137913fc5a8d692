"""The `home` resource."""

import gc
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
from pydantic import PrivateAttr

from dentpipe.storage.home import Home


class HomeResource(dg.ConfigurableResource):
    """The directory that holds all of dentpipe's state."""

    root: str
    _locks: ExitStack = PrivateAttr(default_factory=ExitStack)

    def open(self) -> Home:
        return Home.open(Path(self.root))

    def lock_patient(self, patient: str) -> None:
        """Hold the lock until teardown. After a database error, Dagster never exits an op's `with` block."""
        self._locks.enter_context(self.open().lock_patient(patient))

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        gc.set_threshold(100_000)  # dbt and torch allocate a million long-lived objects on import.

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._locks.close()


def build_resources(home: Home) -> dict[str, HomeResource]:
    return {"home": HomeResource(root=str(home.root))}
