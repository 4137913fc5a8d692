"""A data platform for dental CBCT and X-rays."""

__version__ = "0.1.0"
