"""Reading a domain's sources."""

from pathlib import Path

from dmesh_dagster.contracts.model import Table
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.duckdb import Connection
from dmesh_dagster.engines.files import DataFile, find_files, read_found
from dmesh_dagster.engines.functions import call_source
from dmesh_dagster.engines.options import ReadOptions
from dmesh_dagster.engines.typed import frame_relation, from_frame
from dmesh_dagster.engines.untyped import files_relation
from dmesh_dagster.mesh.settings.base import expand
from dmesh_dagster.mesh.settings.sources import SourceSettings


def read_source(con: Connection, source: SourceSettings, folder: Path, table: Table) -> Batch:
    """`folder` holds the domain.yaml that declares the source."""
    if source.function:
        return from_frame(con, call_source(folder / expand(source.path), source.function), table)
    return read_found(con, _files(source, folder), table, _options(source))


def source_relation(con: Connection, source: SourceSettings, folder: Path) -> str:
    """A private copy for a transform to read, which `lock_down` leaves readable."""
    if source.function:
        return frame_relation(con, call_source(folder / expand(source.path), source.function))
    return files_relation(con, _files(source, folder), _options(source))


def _files(source: SourceSettings, folder: Path) -> list[DataFile]:
    return find_files([expand(source.path)], folder)


def _options(source: SourceSettings) -> ReadOptions:
    return ReadOptions(**source.model_dump(include=set(ReadOptions.__dataclass_fields__)))
