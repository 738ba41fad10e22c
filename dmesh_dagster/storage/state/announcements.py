"""What a table's consumers must hear of, until the monitor has put it in the outbox."""

from sqlalchemy import Boolean, Column, Integer, Table, Text

from dmesh_dagster.storage.state.schema import UtcTime, metadata

announcements = Table(
    "announcements",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("table_name", Text, nullable=False),
    Column("at", UtcTime, nullable=False),
    Column("title", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("queued", Boolean, nullable=False, default=False, index=True),
    sqlite_autoincrement=True,
)
