"""The inbox sensor and the `catch_up` job."""
