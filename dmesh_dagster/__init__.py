"""A Dagster code location that makes a data mesh enforce its own contracts."""
