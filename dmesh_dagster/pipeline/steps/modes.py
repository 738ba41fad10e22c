"""What a sound batch does to its table, in each mode. In the SQL here, `old` is a published row."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from dmesh_dagster.checks.report import Violation
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.duckdb import one_row
from dmesh_dagster.engines.sql import quote_name
from dmesh_dagster.engines.staging import typed_select
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.steps.existing import equal, old_rows, same_content
from dmesh_dagster.pipeline.steps.restating import partition_values, restated_periods
from dmesh_dagster.pipeline.steps.selection import window_of

EVERY_ROW, NO_ROW = "true", "false"


@dataclass(frozen=True)
class Change:
    add: str  # a query for the rows to add
    drop: str  # a condition that the published rows to remove meet
    violations: tuple[Violation, ...] = ()
    restated: tuple[str, ...] = ()


def plan(load: Load, batch: Batch, deletions: Batch | None) -> Change:
    new = f"({typed_select(batch, load.product.table)})"
    change = _MODES[load.product.settings.mode](load, new)
    return _with_deletions(load, new, change, deletions) if deletions else change


def _replace(load: Load, new: str) -> Change:
    held = load.previous.rows if load.previous else 0
    return Change(f"FROM {new}", EVERY_ROW, tuple(_emptying(load, new, held)))


def _append(load: Load, new: str) -> Change:
    key = load.product.table.primary_key
    _match(load, new, same_content(load))
    altered = f"FROM {new} new SEMI JOIN _matched old ON {equal(key)} AND NOT _settled"
    conflicts = load.offenders(
        "conflict", key, altered, "a key that is already published with other content"
    )
    add = f"FROM {new} new ANTI JOIN _matched old ON {equal(key)}"
    return Change(add, NO_ROW, (*conflicts, *_stray_corrections(load, new)))


def _merge(load: Load, new: str) -> Change:
    key, settled = load.product.table.primary_key, same_content(load, with_added=True)
    if cursor := load.product.settings.cursor:  # a late row must not undo a newer one
        settled += f" OR coalesce(new.{quote_name(cursor)} < old.{quote_name(cursor)}, false)"
    _match(load, new, settled)
    add = f"FROM {new} new ANTI JOIN _matched old ON {equal(key)} AND _settled"
    return Change(add, f"EXISTS (FROM _matched new WHERE {equal(key)} AND NOT _settled)")


def _partition(load: Load, new: str) -> Change:
    same = " AND ".join(
        f"{ours} IS NOT DISTINCT FROM {theirs}"
        for ours, theirs in zip(
            partition_values(load, "new"), partition_values(load, "old"), strict=True
        )
    )
    drop = f"EXISTS (FROM {new} new WHERE {same})"
    if window := window_of(load):
        drop = f"({window.holds(f'old.{quote_name(window.column)}')} OR {drop})"
    dropped = f"(FROM {old_rows(load)} old WHERE {drop})"
    (held,) = one_row(load.con, f"SELECT count(*) FROM {dropped}")
    restated = restated_periods(load, dropped, new) if held else ()
    return Change(f"FROM {new}", drop, tuple(_emptying(load, new, held)), restated)


_MODES: Mapping[str, Callable[[Load, str], Change]] = {
    "replace": _replace,
    "append": _append,
    "merge": _merge,
    "partition": _partition,
}


def _match(load: Load, new: str, settled: str) -> None:
    """Lists the batch's keys that are published, and whether each row needs no change."""
    key = load.product.table.primary_key
    columns = ", ".join(f"new.{quote_name(name)}" for name in key)
    load.con.execute(
        f"CREATE TEMP TABLE _matched AS SELECT {columns}, {settled} AS _settled "
        f"FROM {old_rows(load)} old JOIN {new} new ON {equal(key)}"
    )


def _emptying(load: Load, new: str, held: int) -> Iterator[Violation]:
    if held and not load.product.settings.allow_empty:
        (any_rows,) = one_row(load.con, f"SELECT EXISTS (FROM {new})")
        if not any_rows:
            yield load.violation(
                "empty",
                f"The batch is empty, and would replace {held:,} published rows. "
                "If that can be right, set `allow_empty: true` for the product in domain.yaml.",
            )


def _stray_corrections(load: Load, new: str) -> Iterator[Violation]:
    if name := load.product.settings.corrects:
        column, key = quote_name(name), quote_name(load.product.table.primary_key[0])
        events = f"SELECT {key} FROM {old_rows(load)} UNION ALL SELECT {key} FROM {new}"
        rows = (
            f"FROM {new} WHERE {column} IS NOT NULL "
            f"AND ({column} = {key} OR {column} NOT IN ({events}))"
        )
        yield from load.offenders("corrects", (name,), rows, "a correction of no existing event")


def _with_deletions(load: Load, new: str, change: Change, deletions: Batch) -> Change:
    table, cursor = load.product.table, load.product.settings.cursor
    key = table.primary_key
    columns = tuple(column for column in table.columns if column.name in (*key, cursor))
    gone = f"({typed_select(deletions, replace(table, columns=columns))})"
    both = f"FROM {new} new SEMI JOIN {gone} old ON {equal(key)}"
    torn = load.offenders("primaryKey", key, both, "a key that the batch also deletes")
    due = equal(key)
    if cursor:
        due += f" AND coalesce(new.{quote_name(cursor)} >= old.{quote_name(cursor)}, true)"
    drop = f"({change.drop} OR EXISTS (FROM {gone} new WHERE {due}))"
    return replace(change, drop=drop, violations=(*change.violations, *torn))
