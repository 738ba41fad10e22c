"""Running SQL and staging data."""
