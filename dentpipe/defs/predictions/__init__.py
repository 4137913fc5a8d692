"""The assets that are partitioned by patient."""
