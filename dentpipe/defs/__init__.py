"""Dagster definitions, grouped by domain. Importing or loading them writes nothing."""
