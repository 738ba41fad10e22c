"""Erases one person from tables, old versions, refused rows, previews and past reports.

Their keys are recorded first. From then on no load lets them back in, and an erasure that is cut
short can simply be run again.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from dmesh_dagster.engines.duckdb import explained
from dmesh_dagster.engines.sql import quote_text
from dmesh_dagster.engines.staging import parquet_relation
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.graph import downstream
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.pipeline.identity.finding import (
    Person,
    Stored,
    find_person,
    refused_condition,
    refused_elsewhere,
    refused_files,
    stored_tables,
)
from dmesh_dagster.pipeline.identity.quotations import erase_quotations
from dmesh_dagster.pipeline.operations.deletion import delete_rows
from dmesh_dagster.pipeline.outcome import Result
from dmesh_dagster.pipeline.publish import publish
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.disk import move_into_place
from dmesh_dagster.storage.state import audit
from dmesh_dagster.storage.state.identity import erased_keys
from dmesh_dagster.storage.state.schema import insert_new
from dmesh_dagster.storage.versions import VERSION

# The reason that was given could name the person, and this one is shown widely.
_REASON = "a person was erased"


@dataclass
class Erasure:
    person: Person
    tables: list[Stored]
    # Derived tables with sensitive columns and no key. Only a rebuild takes a person out of them.
    rebuilt: list[Product]
    outdated: list[str]  # other derived tables, whose figures count them until the next run
    previews: int
    refused_elsewhere: list[str]  # tables whose refused rows another worker may keep
    faults: list[str] = field(default_factory=list)  # where they may still be


def plan_erasure(ws: Workspace, entity: str, id: str, now: datetime) -> Erasure:
    tables = stored_tables(ws, entity)
    person = find_person(ws, entity, id, tables)
    # After an earlier erasure, nothing shows any longer which tables they were in.
    held = [t.key for t in tables] if person.erased_at else [h.table for h in person.holdings]
    reached = {later for key in held for later in downstream(ws.mesh, key)}
    reached -= {table.key for table in tables}
    derived = [
        p for key, p in ws.mesh.products.items() if key in reached and p.inputs and ws.version(key)
    ]
    rebuilt = [p for p in derived if any(column.sensitive for column in p.table.columns)]
    outdated = [product.key for product in derived if product not in rebuilt]
    keys = [table.key for table in tables] + [product.key for product in rebuilt]
    elsewhere = refused_elsewhere(ws, keys, now)
    erasure = Erasure(person, tables, rebuilt, outdated, len(_previews(ws)), elsewhere)
    erasure.faults += (
        f"{table.key} is not stored by dmesh. Its owner must erase them from it."
        for table in tables
        if (product := ws.mesh.products.get(table.key)) and not (product.build or table.versions)
    )
    return erasure


def erase(
    ws: Workspace, erasure: Erasure, alert_file: Path, *, by: str, reason: str, now: datetime
) -> None:
    """A table that fails stops no other, and is added to the erasure's faults."""
    person = erasure.person
    with ws.state.begin() as connection:
        for digest in sorted(person.keys):
            row = {"person": person.digest, "digest": digest, "erased_at": now}
            insert_new(connection, erased_keys, row)
        held = [asdict(holding) for holding in person.holdings]
        audit.append(
            connection, "erasure", person.entity, {"by": by, "reason": reason, "tables": held}, now
        )
    for preview in _previews(ws):
        shutil.rmtree(preview)
    for table in erasure.tables:
        with _noting_faults(erasure, table.key):
            _erase_from(ws, person, table, now)
    for product in erasure.rebuilt:
        with _noting_faults(erasure, product.key):
            erasure.faults += _rebuild(ws, product, now)
    with _noting_faults(erasure, "Past reports"):
        searched = {table.key for table in erasure.tables}
        derived = {later for key in searched for later in downstream(ws.mesh, key)}
        erase_quotations(ws, person, sorted(searched | derived), alert_file)
    with ws.state.begin() as connection:
        details = {"by": by, "complete": not (erasure.faults or erasure.refused_elsewhere)}
        audit.append(connection, "erasure-end", person.entity, details, now)


@contextmanager
def _noting_faults(erasure: Erasure, subject: str) -> Iterator[None]:
    try:
        yield
    except (DmeshError, OSError) as error:
        erasure.faults.append(f"{subject}: {error}")
    except DBAPIError as error:
        erasure.faults.append(f"{subject}: the state database failed: {error.orig}")


def _previews(ws: Workspace) -> list[Path]:
    return [folder for folder in (ws.home / "previews").glob("*") if folder.is_dir()]


def _erase_from(ws: Workspace, person: Person, table: Stored, now: datetime) -> None:
    """Every table is searched again, since a load may have ended after the plan was made."""
    if ws.version(table.key):
        traces = table.published_traces if table.product else table.traces
        delete_rows(ws, table.key, person.condition(traces), now, _REASON, at_once=True)
    with (
        ws.locks.hold(table.key),
        ws.connect(tables=()) as con,
        explained("Cannot erase refused rows"),
    ):
        for file in refused_files(ws, table.key):
            theirs = refused_condition(con, person, table.traces, file)
            rest = file.with_suffix(".rest")
            con.execute(
                f"COPY (FROM {parquet_relation([file])} WHERE NOT {theirs})"
                f" TO {quote_text(str(rest))} (FORMAT parquet)"
            )
            move_into_place(rest, file)


def _rebuild(ws: Workspace, product: Product, now: datetime) -> Iterator[str]:
    for file in refused_files(ws, product.key):
        file.unlink()
    unsearchable = f"{product.key} has sensitive columns and no key to find a person by"
    if product.settings.mode != "replace":
        yield f"{unsearchable}, and its loads keep old rows. Give it the canonical id."
    elif publish(ws, product.key, now=now).result is not Result.PUBLISHED:
        yield f"{unsearchable}, and could not be rebuilt. See `dmesh status`."
    elif version := ws.version(product.key):
        delete_rows(ws, product.key, f"{VERSION} < {version.origin}", now, _REASON, at_once=True)
