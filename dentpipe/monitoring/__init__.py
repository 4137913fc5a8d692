"""The cohort checks and their webhook notifications."""
