"""All uses of Dagster's private API. Dagster is pinned exactly; run the contract tests before upgrading."""

LOCATION_TAGS = {".dagster/repository": "__repository__@dentpipe"}
"""The hidden tag by which the UI lists an in-process run under its job."""
DAEMON_MODULE = "dagster._daemon"
DATA_VERSION_TAG = "dagster/data_version"
