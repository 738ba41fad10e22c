"""Housekeeping: retention, compaction, old versions, and files that nothing needs."""

import shutil
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dmesh_dagster.contracts.durations import show_duration
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.phrases import count_of
from dmesh_dagster.pipeline.commits import writing
from dmesh_dagster.pipeline.operations.compaction import compact
from dmesh_dagster.pipeline.operations.deletion import delete_rows
from dmesh_dagster.pipeline.operations.sweep import sweep
from dmesh_dagster.pipeline.retention import retention_of, rows_past_retention
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.faults import STORAGE_ERRORS, describe
from dmesh_dagster.storage.versions import Version

_LOADS_SPARED = 2  # the current one, and one to roll back to


def maintain(ws: Workspace, now: datetime) -> list[str]:
    """Says what it did. One table's fault stops no other, and is raised at the end."""
    done, faults = [], []
    for key in sorted(ws.tables.keys()):
        try:
            if steps := [*_apply_retention(ws, key, now), *_tidy(ws, key, now)]:
                done.append(f"{key}: {', '.join(steps)}.")
        except STORAGE_ERRORS as error:
            faults.append(f"{key}: {describe(error)}")
    if count := _delete_old((ws.home / "refused").glob("*/*"), now, ws.storage.keep_refused_for):
        done.append(f"Deleted {count:,} refused batches.")
    if count := _delete_old((ws.home / "tmp").glob("*"), now, ws.storage.grace):
        done.append(f"Deleted {count:,} scratch folders that killed processes left.")
    if faults:
        raise DmeshError("\n".join(["Maintenance did not finish.", *faults, *done]))
    return done


def _apply_retention(ws: Workspace, key: str, now: datetime) -> Iterator[str]:
    product = ws.mesh.products.get(key)
    if product and product.settings.delete_after_retention and (retention := retention_of(product)):
        with ws.connect(tables=()) as con:
            overdue = rows_past_retention(ws, con, product, now)
        if overdue:
            reason = f"older than the retention of {show_duration(retention.duration)}"
            deleted = delete_rows(ws, key, retention.lapsed(now), now, reason)
            yield f"deleted {deleted:,} rows {reason}"


def _tidy(ws: Workspace, key: str, now: datetime) -> Iterator[str]:
    with writing(ws, key, now) as before:
        if before.table.current is None:
            return
        writer = compact(before, now, at_least=2)
        if before.previous and writer.previous and writer is not before:
            old, new = (len(each.contents.files) for each in (before.previous, writer.previous))
            yield f"merged {old:,} files into {new:,}"
        if expired := _too_old(writer.table.versions, now - ws.storage.keep_versions_for):
            writer.table.expire(expired)
            yield f"expired {count_of(len(expired), 'version')}"
        if swept := sweep(writer, now, ws.storage.grace):
            yield f"deleted {swept:,} unused files"


def _too_old(versions: list[Version], limit: datetime) -> list[Version]:
    newest_of_load = {version.origin: version.number for version in versions}
    spared = sorted(newest_of_load.values())[-_LOADS_SPARED:]
    return [each for each in versions if each.committed_at < limit and each.number not in spared]


def _delete_old(folders: Iterable[Path], now: datetime, age: timedelta) -> int:
    old = [
        folder
        for folder in folders
        if folder.is_dir() and datetime.fromtimestamp(folder.stat().st_mtime, UTC) + age < now
    ]
    for folder in old:
        shutil.rmtree(folder)
    return len(old)
