"""Prediction tasks: the `TaskSpec` interface, the registry, and a directory for each built-in task."""
