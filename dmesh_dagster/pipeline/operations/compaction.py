"""Merging small data files, so that a table is as quick after many loads as after one."""

from collections import defaultdict
from datetime import datetime
from typing import TYPE_CHECKING

from dmesh_dagster.engines.duckdb import explained
from dmesh_dagster.engines.sql import quote_name
from dmesh_dagster.pipeline.cluster.runner import runner_for
from dmesh_dagster.pipeline.commits import Writer

if TYPE_CHECKING:
    from pyiceberg.manifest import DataFile

_SMALL = 32 * 2**20


def compact(writer: Writer, now: datetime, *, at_least: int) -> Writer:
    """Merges the small files of each partition that has `at_least` of them."""
    from dmesh_dagster.storage.tables import path_of

    table, current = writer.table, writer.table.current
    if current is None or writer.previous is None or len(writer.previous.contents.files) < at_least:
        return writer
    files = table.files(current)
    merged = _worth_merging(files, at_least)
    if not merged:
        return writer
    ws, layout = writer.ws, table.layout_of(current)
    columns = ", ".join(quote_name(column.name) for column in layout.columns)
    with (
        ws.connect(tables=(), scratch=writer.scratch) as con,
        (runner := runner_for(ws, table.key, con, writer.scratch)).engine,
        explained("Cannot compact"),
    ):
        rows = runner.stored(writer.previous, [path_of(file) for file in merged])
        written = runner.write(table, f"SELECT {columns} FROM {rows}", layout)
    gone = set(merged)
    version = writer.next_version(current, action="compaction", committed_at=now)
    kept = [file for file in files if file not in gone]
    return writer.commit(version, writer.previous.contract, layout, kept + written)


def _worth_merging(files: list["DataFile"], at_least: int) -> list["DataFile"]:
    partitions = defaultdict(list)
    for file in files:
        if file.file_size_in_bytes < _SMALL:
            partitions[file.partition].append(file)
    merged = []
    for small in partitions.values():
        if len(small) >= at_least:
            # A file that outweighs the rest is left, or it would be rewritten every time.
            total = sum(file.record_count for file in small)
            light = [file for file in small if file.record_count * 2 <= total]
            merged += light if len(light) > 1 else []
    return merged
