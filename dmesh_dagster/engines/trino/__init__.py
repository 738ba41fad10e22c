"""Running SQL and staging data in a Trino cluster."""
