"""The same schema, run in a Trino cluster. Only counts and offending values leave it."""
