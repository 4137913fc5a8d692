"""Ingestion of scans and labels: discovery, pseudonymization, quarantine and the identity store."""
