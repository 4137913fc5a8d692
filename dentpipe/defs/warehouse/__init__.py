"""The dbt models and tests."""
