"""Which rows of a staged batch a load is about: one period, or those from the cursor on."""

from dataclasses import dataclass, replace
from datetime import timedelta

from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.duckdb import one_row
from dmesh_dagster.engines.sql import quote_text
from dmesh_dagster.engines.types import sql_type
from dmesh_dagster.mesh.modes import TIMES
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.periods import periods_of
from dmesh_dagster.pipeline.retention import retention_of


@dataclass(frozen=True)
class Window:
    column: str
    start: str  # SQL
    end: str | None = None

    def holds(self, value: str) -> str:
        return f"{value} >= {self.start}" + (f" AND {value} < {self.end}" if self.end else "")


def keep_rows(load: Load, batch: Batch, condition: str) -> Batch:
    """The rows that meet a condition over the batch's relation, still placed in their file."""

    def locate(position: int) -> str:
        numbered = (
            f"SELECT row_number() OVER () - 1 AS n, {condition} AS kept FROM {batch.relation}"
        )
        query = f"SELECT n FROM ({numbered}) WHERE kept ORDER BY n LIMIT 1 OFFSET {position}"
        return batch.locate(one_row(load.con, query)[0])

    relation = f"(SELECT * FROM {batch.relation} WHERE {condition})"
    return replace(batch, relation=relation, locate=locate, landed=False)


def window_of(load: Load) -> Window | None:
    if load.partition and (periods := periods_of(load.product)):
        start, end = (
            _typed(load, periods.column, str(edge)) for edge in periods.span(load.partition)
        )
        return Window(periods.column, start, end)
    settings = load.product.settings
    if not (settings.cursor and load.previous and settings.cursor in load.previous.cursor):
        return None
    back = settings.lookback or 0
    step = f"to_seconds({back.total_seconds()})" if isinstance(back, timedelta) else str(back)
    cursor = _typed(load, settings.cursor, load.previous.cursor[settings.cursor])
    return Window(settings.cursor, f"({cursor} - {step})" if back else cursor)


def within_window(load: Load, batch: Batch) -> Batch:
    """A row whose place is unknown stays, so that the contract judges it."""
    window = window_of(load)
    if window is None or window.column not in batch.fields:
        return batch
    inside = f"coalesce({window.holds(batch.fields[window.column].value)}, true)"
    edge = f"outside {load.partition}" if load.partition else "below the cursor and its lookback"
    return _leave_out(load, batch, inside, f"whose {window.column} is {edge}")


def _leave_out(load: Load, batch: Batch, kept: str, which: str) -> Batch:
    (count,) = one_row(load.con, f"SELECT count(*) FROM {batch.relation} WHERE NOT {kept}")
    if not count:
        return batch
    note = f"{count:,} rows {which} were left out."
    return replace(keep_rows(load, batch, kept), notes=(*batch.notes, note))


def within_retention(load: Load, batch: Batch) -> Batch:
    """A source that still has the rows that maintenance deleted must not bring them back."""
    retention = retention_of(load.product) if load.product.settings.delete_after_retention else None
    if retention is None or retention.column not in batch.fields:
        return batch
    lapsed = retention.lapsed(load.now, batch.fields[retention.column].value)
    return _leave_out(load, batch, f"coalesce(NOT {lapsed}, true)", "past the retention")


def next_cursor(load: Load, batch: Batch) -> dict[str, str]:
    name = load.product.settings.cursor
    column = load.product.table.column(name) if name else None
    if column is None:
        return {}
    before = load.previous.cursor.get(column.name) if load.previous else None
    highest = f"max({batch.fields[column.name].value})"
    if column.type.kind in TIMES:  # one row dated in the future must not hide all before it
        present = _typed(load, column.name, str(load.now))
        highest = f"CASE WHEN {highest} > {present} THEN {present} ELSE {highest} END"
    if before:
        highest = f"greatest({highest}, {_typed(load, column.name, before)})"
    query = f"SELECT CAST({highest} AS VARCHAR) FROM {batch.relation}"
    # A backfill of one period says nothing of the rows before it.
    value = before if load.partition else one_row(load.con, query)[0]
    return {column.name: value} if value else {}


def _typed(load: Load, name: str, text: str) -> str:
    column = load.product.table.column(name)
    assert column is not None
    return f"CAST({quote_text(text)} AS {sql_type(column.type)})"
