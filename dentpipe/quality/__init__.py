"""Label-free quality control of scans and predictions: measures, checks and drift."""
