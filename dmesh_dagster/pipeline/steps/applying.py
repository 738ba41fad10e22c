"""Turning a planned change into data files, and those into the table's next version."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from duckdb import DuckDBPyConnection

from dmesh_dagster.checks.report import Violation
from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.pipeline.commits import Writer
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.steps.existing import (
    STAMP_TYPES,
    added_columns,
    column_types,
    published_rows,
)
from dmesh_dagster.pipeline.steps.judging import judges_history
from dmesh_dagster.pipeline.steps.modes import EVERY_ROW, NO_ROW, Change
from dmesh_dagster.pipeline.steps.restating import partitioning
from dmesh_dagster.storage.versions import INGESTED_AT, PUBLISHED_AT, VERSION, Version, digest
from dmesh_dagster.storage.views import FILE

if TYPE_CHECKING:
    from pyiceberg.manifest import DataFile

    from dmesh_dagster.storage.layout import Layout

_NEAR_CEILING = 0.8


@dataclass(frozen=True)
class Draft:
    """A version whose files are written, and which only needs its commit."""

    version: Version
    layout: "Layout"
    files: list["DataFile"]


def draft(load: Load, change: Change, cursor: Mapping[str, str], marks: Mapping[str, str]) -> Draft:
    product, writer = load.product, load.writer
    layout = writer.table.layout_for(column_types(product) | STAMP_TYPES, partitioning(product))
    kept = files_without(writer, load.con, product, layout, change.drop)
    version = _version(load, load.clock()).model_copy(
        update={"cursor": dict(cursor), "marks": dict(marks), "restated": change.restated}
    )
    stamped = (
        f"SELECT *, '{load.now}' AS {INGESTED_AT}, '{version.published_at}' AS {PUBLISHED_AT}, "
        f"{version.number} AS {VERSION} FROM ({change.add})"
    )
    return Draft(version, layout, kept + writer.table.write(load.con, stamped, layout, load.folder))


def files_without(
    writer: Writer, con: DuckDBPyConnection, product: Product, layout: "Layout", drop: str
) -> list["DataFile"]:
    """The table's files, less the rows `old` that meet `drop`. Only those touched are rewritten."""
    from dmesh_dagster.storage.tables import path_of

    if writer.previous is None or drop == EVERY_ROW:
        return []
    table, contents = writer.table, writer.previous.contents
    if table.current is None or not layout.can_read(table.layout_of(table.current)):
        touched = set(contents.files)
    elif drop == NO_ROW:
        touched = set()
    else:
        query = f"SELECT DISTINCT {FILE} FROM {published_rows(product, contents)} old WHERE {drop}"
        touched = {path for (path,) in con.execute(query).fetchall()}
    kept = [file for file in table.files(table.current) if path_of(file) not in touched]
    if not touched:
        return kept
    rows = published_rows(product, contents.model_copy(update={"files": tuple(sorted(touched))}))
    staying = f"FROM {rows} old WHERE NOT coalesce({drop}, false)"
    return kept + table.write(con, staying, layout, writer.scratch)


def ceiling_warnings(load: Load, drafted: Draft) -> Iterator[Violation]:
    ceiling = load.product.settings.partitions.ceiling
    count = len({file.partition for file in drafted.files})
    if ceiling and count >= ceiling * _NEAR_CEILING:
        yield load.violation(
            "partitions",
            f"The table has {count:,} partitions, and its ceiling is {ceiling:,}. "
            "Use a longer period, delete old rows, or raise `partitions.ceiling`.",
            severity=Severity.WARNING,
        )


def _version(load: Load, now: datetime) -> Version:
    product, previous = load.product, load.previous
    number = previous.number + 1 if previous else 1
    contract = digest(product.contract.text)
    since = previous.contract_since if previous and previous.contract_digest == contract else number
    return load.writer.next_version(
        None,
        table=product.key,
        action="load",
        committed_at=now,
        published_at=now,
        run_id=load.run_id,
        contract_version=product.contract.version,
        contract_file=product.contract.place.file.relative_to(load.ws.mesh.root).as_posix(),
        contract_table=product.table.name,
        contract_digest=contract,
        contract_since=1 if judges_history(load) else since,
        origin=number,
        previous=previous.origin if previous else None,
        added_columns=added_columns(load),
    )
