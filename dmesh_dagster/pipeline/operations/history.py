"""A table's versions, and going back to one."""

from datetime import datetime
from typing import TYPE_CHECKING

from dmesh_dagster.errors import DmeshError
from dmesh_dagster.pipeline.commits import writing
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.versions import Version

if TYPE_CHECKING:
    from dmesh_dagster.storage.tables import StoredTable


def find_version(table: "StoredTable", number: int) -> Version:
    for version in table.versions:
        if version.number == number:
            return version
    raise DmeshError(
        f"{table.key} has no version {number}, or no longer keeps it.",
        fix=f"`dmesh history {table.key}` lists those that it has.",
    )


def roll_back(
    ws: Workspace, key: str, now: datetime, *, to: int | None = None, reason: str | None = None
) -> Version:
    """Commits an earlier version's files, contract and cursor again, as a new version."""
    ws.require_published(key)
    with writing(ws, key, now) as writer:
        table = writer.table
        target = find_version(table, to) if to is not None else _before(table)
        if target == table.current:
            raise DmeshError(f"Version {to} of {key} is the current one.")
        restored = table.publication(target)
        if table.missing(target):
            raise DmeshError(f"Files of version {target.number} of {key} are missing.")
        version = writer.next_version(target, action="rollback", committed_at=now, reason=reason)
        writer.commit(version, restored.contract, table.layout_of(target), table.files(target))
    return version


def _before(table: "StoredTable") -> Version:
    """What the current load replaced, so that a second rollback goes further back."""
    replaced = table.current.previous if table.current else None
    earlier = [version for version in table.versions if version.origin == replaced]
    if not earlier:
        raise DmeshError(
            f"{table.key} keeps no version from before its current load.",
            fix=f"See `dmesh history {table.key}`.",
        )
    return earlier[-1]


def describe(version: Version) -> str:
    parts = [f"rollback to {version.origin}" if version.action == "rollback" else version.action]
    parts += [f"{column} up to {value}" for column, value in version.cursor.items()]
    parts += [f"restated {', '.join(version.restated)}"] if version.restated else []
    return "; ".join(filter(None, [*parts, *version.marks, version.reason]))
