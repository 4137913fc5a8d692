"""The asset checks of patients and cohorts."""
