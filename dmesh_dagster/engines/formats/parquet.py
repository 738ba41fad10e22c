"""Parquet, which is read where it lies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dmesh_dagster.contracts.model import Table
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.columns import fold, folded_names
from dmesh_dagster.engines.duckdb import Connection, explained, scratch_file
from dmesh_dagster.engines.sql import quote_files
from dmesh_dagster.engines.staging import parquet_relation
from dmesh_dagster.engines.typed import from_relation
from dmesh_dagster.engines.types import MAX_DIGITS
from dmesh_dagster.errors import DmeshError

_UNREADABLE = "The Parquet file is cut off or damaged"


def schema_of(con: Connection, path: Path, file: str) -> tuple[tuple[str, str], ...]:
    with explained(_UNREADABLE, file):
        relation = con.sql(f"FROM {parquet_relation([path])}")
    return tuple(zip(relation.columns, map(str, relation.types), strict=True))


def row_counts(con: Connection, paths: Sequence[Path]) -> list[int]:
    query = f"SELECT file_name, num_rows FROM parquet_file_metadata({quote_files(paths)})"
    counts = dict(con.execute(query).fetchall())
    return [counts[str(path)] for path in paths]


def read_parquet(con: Connection, paths: Sequence[Path], file: str, table: Table) -> Batch:
    """Files of one schema. A declared column that they lack may be in a folder's name: day=…"""
    relation = parquet_relation(paths)
    schema = dict(schema_of(con, paths[0], file))
    lacking = folded_names(table) - set(map(fold, schema))
    if lacking & {fold(part.partition("=")[0]) for part in paths[0].parent.parts if "=" in part}:
        relation = (
            f"read_parquet({quote_files(paths)}, hive_partitioning = true, "
            "hive_types_autocast = false)"
        )
    return replace(from_relation(con, relation, table, strict=True), paths=tuple(paths))


def exactly_readable(con: Connection, path: Path, file: str) -> Path:
    """The file, or a copy that holds as text the decimals that DuckDB would round."""
    wide = f"FROM parquet_schema({quote_files([path])}) WHERE precision > {MAX_DIGITS}"
    with explained(_UNREADABLE, file):
        if not con.execute(wide).fetchall():
            return path
    import pyarrow as pa
    import pyarrow.parquet as pq

    from dmesh_dagster.engines.wide_decimals import with_wide_as_text

    partitions = (part for part in path.parent.parts if "=" in part)
    copy = scratch_file(con, "").joinpath(*partitions, path.name)
    copy.parent.mkdir(parents=True)
    try:
        with pq.ParquetFile(path) as original:
            schema = with_wide_as_text(original.schema_arrow)
            with pq.ParquetWriter(copy, schema) as writer:
                for rows in original.iter_batches():
                    writer.write_batch(rows.cast(schema))
    except (pa.ArrowException, OSError) as error:
        cause = f"Cannot read its decimals of over {MAX_DIGITS} digits ({type(error).__name__})."
        raise DmeshError(cause, fix="Write them narrower, or as text.", file=file) from None
    return copy
