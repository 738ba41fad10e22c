"""Making a home whole after it was moved, copied, restored or damaged."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from dmesh_dagster.errors import DmeshError
from dmesh_dagster.pipeline.commits import settle
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage import home, relocation
from dmesh_dagster.storage.faults import Damaged
from dmesh_dagster.storage.state import audit, published
from dmesh_dagster.storage.tables import StoredTable
from dmesh_dagster.storage.views import ViewsFile


@dataclass(frozen=True)
class Repair:
    table: str
    message: str
    whole: bool = True


def repair(ws: Workspace, now: datetime) -> list[Repair]:
    """`ws` is not yet reconciled, as that may be what cannot be done."""
    ws.home.mkdir(parents=True, exist_ok=True)
    home.require_moved(ws.home, ws.storage)
    original = home.copied_from(ws.home)
    stored = {*ws.tables.keys(), *relocation.keys_in_warehouse(ws.tables)}
    scratch = home.is_scratch(ws.home)
    keys = sorted(stored if scratch else stored | ws.versions().keys())
    if original:
        _refuse_sharing(ws, keys, original)
    repairs: list[Repair] = []
    for key in keys:
        with ws.locks.hold(key):
            repairs += _mend_table(ws, key)
            repairs += _mend_state(ws, ws.tables.open(key))
    home.claim(ws.home, scratch=scratch)
    ViewsFile(ws.home).forget()
    with ws.state.begin() as connection:
        for each in repairs:
            audit.append(connection, "repair", each.table, {"message": each.message}, now)
    ws.reconciled(now)
    return repairs


def _refuse_sharing(ws: Workspace, keys: list[str], original: Path) -> None:
    """A copy shares all of the original's storage, as one more worker, or else none of it."""
    in_place = [_location(ws, key) == ws.tables.location(key) for key in keys]
    state, catalog = ws.storage.state, ws.storage.catalog
    if not (state and catalog and all(in_place)) and (state or catalog or any(in_place)):
        raise DmeshError(
            f"This copy would write to storage that {original} still uses.",
            fix="Under `storage` in mesh.yaml, give it a warehouse and databases of its own.",
        )


def _location(ws: Workspace, key: str) -> str | None:
    """Where the catalog says that the table is, if its current version can be read there."""
    try:
        table = ws.tables.open(key)
        if table.current:
            table.files(table.current)
    except Damaged:
        return None
    return table.iceberg.location() if table.current else None


def _mend_table(ws: Workspace, key: str) -> Iterator[Repair]:
    found, wanted = _location(ws, key), ws.tables.location(key)
    if found == wanted:
        known, current = ws.version(key), ws.tables.open(key).current
        if known is None or (current and current.number >= known.number):
            return
    elif found and not relocation.has_metadata(ws.tables.io, wanted):
        relocation.copy_files(ws.tables.io, found, wanted)
    if relocation.adopt(ws.tables, key):
        yield Repair(key, f"The catalog now points at its files in {wanted}.")


def _mend_state(ws: Workspace, table: StoredTable) -> Iterator[Repair]:
    key, current, known = table.key, table.current, ws.version(table.key)
    with ws.state.begin() as connection:
        if current and current == known:
            published.save(connection, table.publication(current))
        else:
            published.forget(connection, key)
    if settle(ws, table) and current and (known is None or known.number <= current.number):
        yield Repair(key, f"The state now records its version {current.number}.")
    if known and (current is None or current.number < known.number):
        served = f"Version {current.number} is served" if current else "It is not served"
        yield Repair(key, f"Version {known.number} is lost. {served}: `dmesh run {key}`.", False)
    if current and (missing := table.missing(current)):
        fix = f"Restore them, or roll back to a whole version: `dmesh rollback {key}`."
        yield Repair(
            key, f"{len(missing):,} data files are missing, such as {missing[0]}. {fix}", False
        )
