"""Deleting rows from a table for good."""

from datetime import datetime, timedelta

from dmesh_dagster.engines.duckdb import explained, one_row
from dmesh_dagster.pipeline import serving
from dmesh_dagster.pipeline.commits import writing
from dmesh_dagster.pipeline.operations.sweep import sweep
from dmesh_dagster.pipeline.runner import LocalRunner
from dmesh_dagster.pipeline.steps.existing import published_rows
from dmesh_dagster.pipeline.steps.write import files_without
from dmesh_dagster.pipeline.workspace import Workspace


def delete_rows(
    ws: Workspace, key: str, condition: str, now: datetime, reason: str, *, at_once: bool = False
) -> int:
    """Removes the published rows `old` that meet a SQL condition, and returns how many.

    Each earlier version that holds such a row is expired, so that no rollback brings it back.
    With `at_once` their files go now, and not after the grace period.
    """
    with (
        writing(ws, key, now) as writer,
        ws.connect(tables=(), scratch=writer.scratch) as con,
        explained(f"Cannot delete from {key}"),
    ):
        table, current = writer.table, writer.table.current
        if current is None or writer.previous is None:
            return 0
        product, held = serving.product_of(ws.mesh, writer.previous), {}
        runner = LocalRunner(con, writer.scratch)
        for version in table.versions:
            rows = published_rows(runner, product, table.publication(version))
            (held[version.number],) = one_row(
                con, f"SELECT count(*) FROM {rows} old WHERE {condition}"
            )
        if held[current.number]:
            layout = table.layout_of(current)
            files = files_without(writer, runner, product, layout, f"({condition})")
            version = writer.next_version(
                current, action="deletion", committed_at=now, reason=reason, source_figures={}
            )
            writer = writer.commit(version, writer.previous.contract, layout, files)
        table.expire([version for version in table.versions if held.get(version.number)])
        if at_once:
            sweep(writer, now, timedelta(0))
    return int(held[current.number])
