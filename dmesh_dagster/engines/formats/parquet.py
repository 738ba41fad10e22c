"""Parquet, which is read where it lies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dmesh_dagster.contracts.model import Table
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.columns import fold, folded_names, match_columns
from dmesh_dagster.engines.duckdb import Connection, explained
from dmesh_dagster.engines.sql import quote_files
from dmesh_dagster.engines.staging import parquet_relation
from dmesh_dagster.engines.typed import from_relation
from dmesh_dagster.engines.types import MAX_DIGITS, sql_type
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
    _refuse_rounding(con, paths, file, table, schema)
    lacking = folded_names(table) - set(map(fold, schema))
    if lacking & {fold(part.partition("=")[0]) for part in paths[0].parent.parts if "=" in part}:
        relation = (
            f"read_parquet({quote_files(paths)}, hive_partitioning = true, "
            "hive_types_autocast = false)"
        )
    return replace(from_relation(con, relation, table, strict=True), paths=tuple(paths))


def _refuse_rounding(
    con: Connection, paths: Sequence[Path], file: str, table: Table, schema: dict[str, str]
) -> None:
    """DuckDB reads a decimal that is wider than its own as a float, which changes its digits."""
    names, types = list(schema), {column.name: sql_type(column.type) for column in table.columns}
    exact = {
        names[index]
        for column, index in match_columns(names, table, file).items()
        if schema[names[index]] == "DOUBLE" and types[column] not in ("DOUBLE", "FLOAT")
    }
    query = f"SELECT name FROM parquet_schema({quote_files(paths)}) WHERE precision > {MAX_DIGITS}"
    for (name,) in con.execute(query).fetchall() if exact else ():
        if name in exact:
            raise DmeshError(
                f"{name} is a decimal of more than {MAX_DIGITS} digits, and would be rounded.",
                fix="Write it as a narrower decimal, or as text.",
                file=file,
            )
