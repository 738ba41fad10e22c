"""SLA measurements: the latest of each promise, and its history, a row a day."""

from sqlalchemy import JSON, Column, Date, Float, Table, Text

from dmesh_dagster.storage.state.schema import UtcTime, metadata

sla_latest = Table(
    "sla_latest",
    metadata,
    Column("table_name", Text, primary_key=True),
    Column("promise", Text, primary_key=True),
    Column("measured_at", UtcTime, nullable=False),
    Column("state", Text, nullable=False),
    # What the last probe found, which stands until the data or the promise changes.
    Column("probed_at", UtcTime, nullable=False),
    Column("basis", Text, nullable=False),
    Column("observation", JSON, nullable=False),
)

# The day leads the key, so that a month is read at the same cost however long the history.
sla_days = Table(
    "sla_days",
    metadata,
    Column("day", Date, primary_key=True),
    Column("table_name", Text, primary_key=True),
    Column("promise", Text, primary_key=True),
    Column("met_seconds", Float, nullable=False),
    Column("breached_seconds", Float, nullable=False),
    Column("paused_seconds", Float, nullable=False),
    Column("lowest", Float),
    Column("highest", Float),
    Column("lags", JSON, nullable=False),  # seconds spent in each band of lag
)
