"""In merge mode, the rows of a batch that delete their key."""

from collections.abc import Iterator
from dataclasses import replace

from dmesh_dagster.checks.report import Violation
from dmesh_dagster.checks.validate import validate_batch
from dmesh_dagster.contracts.model import Column, DataType, Kind, Table
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.sql import quote_name, quote_text
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.steps.selection import keep_rows


def table_to_read(product: Product) -> Table:
    """The contract's table, with the delete marker if the contract does not declare it."""
    table, marker = product.table, product.settings.delete_marker
    if marker is None or table.column(marker.column):
        return table
    column = Column(name=marker.column, type=DataType(kind=Kind.ANY))
    return replace(table, columns=(*table.columns, column))


def split(load: Load, batch: Batch) -> tuple[Batch, Batch | None]:
    """The rows to publish, and the deletions."""
    marker = load.product.settings.delete_marker
    if marker is None or marker.column not in batch.fields:
        return batch, None
    deleted = f"coalesce({_meaning(load, batch)}, false)"
    return keep_rows(load, batch, f"NOT {deleted}"), keep_rows(load, batch, deleted)


def judge_deletions(load: Load, batch: Batch, deletions: Batch | None) -> Iterator[Violation]:
    """A deletion needs a sound key and nothing else."""
    marker, table = load.product.settings.delete_marker, load.product.table
    if marker is None:
        return
    if deletions is None:
        yield load.violation(
            "deleteMarker", f"The batch has no {marker.column!r}, its delete marker."
        )
        return
    raw = batch.fields[marker.column].raw
    yield from load.offenders(
        "deleteMarker",
        (marker.column,),
        f"SELECT {raw} AS {quote_name(marker.column)} FROM {batch.relation} "
        f"WHERE {raw} IS NOT NULL AND {_meaning(load, batch)} IS NULL",
        "a delete marker that is neither true, false nor a time (`value` names another)",
    )
    keys = tuple(replace(c, quality=()) for c in table.columns if c.name in table.primary_key)
    of_keys = replace(table, columns=keys, quality=(), relationships=())
    report = validate_batch(
        load.runner.engine,
        load.product.contract,
        of_keys,
        replace(deletions, undeclared=()),
        now=load.now,
    )
    yield from report.violations


def _meaning(load: Load, batch: Batch) -> str:
    """True for a deletion, and NULL where the marker is empty or cannot be read."""
    marker = load.product.settings.delete_marker
    assert marker is not None
    text = f"CAST({batch.fields[marker.column].value} AS VARCHAR)"
    if marker.value is not None:
        return f"({text} = {quote_text(marker.value)})"
    return (
        f"CASE WHEN lower({text}) IN ('false', 'f', 'no', '0') THEN false "
        f"WHEN lower({text}) IN ('true', 't', 'yes', '1') "
        f"OR TRY_CAST(substr({text}, 1, 10) AS DATE) IS NOT NULL THEN true END"
    )
