"""Iceberg tables, the views over them, and the state database."""
