"""Reading a domain's sources. `folder` holds the domain.yaml that declares them."""

import glob
from dataclasses import fields, replace
from pathlib import Path

from dmesh_dagster.contracts.model import Table
from dmesh_dagster.engines.batch import Batch, Window
from dmesh_dagster.engines.connectors import duckdb_file
from dmesh_dagster.engines.connectors.postgres_catalog import SourceTable, describe
from dmesh_dagster.engines.connectors.postgres_session import session
from dmesh_dagster.engines.duckdb import Connection
from dmesh_dagster.engines.files import DataFile, find_files, read_found
from dmesh_dagster.engines.functions import call_source
from dmesh_dagster.engines.options import ReadOptions
from dmesh_dagster.engines.typed import frame_relation, from_relation
from dmesh_dagster.engines.untyped import files_relation
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.settings.base import expand
from dmesh_dagster.mesh.settings.sources import SourceSettings
from dmesh_dagster.phrases import count_of


def read_source(
    con: Connection,
    source: SourceSettings,
    folder: Path,
    table: Table,
    window: Window | None = None,
) -> Batch:
    """A source may leave out the rows that are outside the window."""
    if source.postgres:
        from dmesh_dagster.engines.connectors import postgres

        return postgres.read(con, source, table, window)
    if source.function or source.duckdb:
        return from_relation(con, source_relation(con, source, folder), table, strict=True)
    return read_found(con, _files(con, source, folder), table, _options(source))


def source_relation(con: Connection, source: SourceSettings, folder: Path) -> str:
    """A private copy for a transform to read, which `lock_down` leaves readable."""
    if source.postgres:
        from dmesh_dagster.engines.connectors import postgres

        return postgres.relation(con, source)
    if source.duckdb:
        found, *others = _local_files(source.duckdb, folder)
        if others:
            raise DmeshError("`duckdb` must name one file.", file=source.duckdb)
        shown = source.duckdb if "${" in source.duckdb else found.name
        return duckdb_file.relation(con, source, found.path, shown)
    if source.function:
        file = folder / expand(source.path or "")
        return frame_relation(con, call_source(con, file, source.function))
    return files_relation(con, _files(con, source, folder), _options(source))


def describe_source(source: SourceSettings) -> SourceTable | None:
    """The columns as the database declares them. None when only the data can tell."""
    if not source.postgres:
        return None
    with session(source.postgres) as database:
        return describe(database, source)


def reach_source(source: SourceSettings, folder: Path) -> str:
    """What is there, without reading a row. Raises if the source cannot be reached."""
    if described := describe_source(source):
        return f"connected, {len(described.columns)} columns"
    written = source.path or source.duckdb or ""
    if (path := expand(written)).startswith("s3://"):
        from dmesh_dagster.engines.connectors import s3

        count = len(s3.find(path, source.s3, written))
    else:
        count = len(_local_files(written, folder))
    return count_of(count, "file")


def _local_files(written: str, folder: Path) -> list[DataFile]:
    path = expand(written)
    if "://" in path:
        raise DmeshError("A source's `path` must be local, or start with s3://.")
    try:
        return find_files([path], folder)
    except DmeshError as error:
        raise error if path == written else DmeshError(error.cause, file=written) from None


def _files(con: Connection, source: SourceSettings, folder: Path) -> list[DataFile]:
    written = source.path or ""
    path = expand(written)
    if path.startswith("s3://"):
        from dmesh_dagster.engines.connectors import s3

        files = s3.fetch(con, path, source.s3, written)
    else:
        files = _local_files(written, folder)
    if path == written:
        return files
    # A variable's value is never shown.
    several = len(files) > 1 or glob.has_magic(path)
    return [
        replace(file, name=f"{written} ({Path(file.name).name})" if several else written)
        for file in files
    ]


def _options(source: SourceSettings) -> ReadOptions:
    return ReadOptions(**{field.name: getattr(source, field.name) for field in fields(ReadOptions)})
