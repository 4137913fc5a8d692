"""Reading the stored `quality` results."""

from collections.abc import Mapping
from typing import Any

from dentpipe.quality.findings import QualityFinding
from dentpipe.storage.settings import Settings


def parse_findings(summary: Mapping[str, Any], settings: Settings) -> list[QualityFinding]:
    """Return the findings of a `quality` summary. Those of the rules in `settings.notes` do not fail."""
    overrides = {rule: {"failed": False} for rule in settings.notes}
    return [QualityFinding(**fields | overrides.get(fields["rule"], {})) for fields in summary["findings"]]
