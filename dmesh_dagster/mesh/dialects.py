"""Translates SQL for the engine that will run it, and refuses what would not mean the same."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from sqlglot import ErrorLevel, TokenType, exp, tokenize
from sqlglot.errors import SqlglotError, UnsupportedError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from dmesh_dagster.contracts.model import DataType, Kind, Table
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.model import Mesh, Product
from dmesh_dagster.mesh.rewrites import UntranslatableError, for_duckdb, for_trino
from dmesh_dagster.mesh.settings.files import Dialect, MeshFile
from dmesh_dagster.mesh.sql import parse_query
from dmesh_dagster.mesh.trino_functions import CALLABLE, LISTED

_Schema = tuple[tuple[str, tuple[tuple[str, str], ...]], ...]  # tables, columns and their types

_NAMES = {"duckdb": "DuckDB", "trino": "Trino"}
_HEADER = re.compile(r"\s*--\s*dialect\s*:\s*(\S*)", re.IGNORECASE)
_TYPES = {
    Kind.STRING: "varchar",
    Kind.INTEGER: "bigint",
    Kind.NUMBER: "double",
    Kind.BOOLEAN: "boolean",
    Kind.DATE: "date",
    Kind.TIMESTAMP: "timestamp",
}


def engine_dialect(settings: MeshFile) -> Dialect:
    return "trino" if settings.engine.trino else "duckdb"


def engine_dialects(mesh: Mesh) -> set[Dialect]:
    """Those of all of its environments."""
    files = (mesh.file, *mesh.file.elsewhere)
    return {engine_dialect(file.value) for file in files if file.value}


def inputs_of(mesh: Mesh, product: Product) -> dict[str, Table]:
    """Each with only the columns that `*` stands for in the product's SQL."""
    tables = {}
    for other in filter(None, map(mesh.declared, product.inputs)):
        consumer = mesh.entry(product.team, other.key) if other.team != product.team else None
        wanted = consumer.entry.columns if consumer else None
        columns = tuple(c for c in other.table.columns if wanted is None or c.name in wanted)
        tables[other.key] = replace(other.table, columns=columns)
    return tables


def declared_dialect(sql: str, default: Dialect, file: Path) -> Dialect:
    header = _HEADER.match(sql)
    name = header[1].lower() if header else default
    if name not in _NAMES:
        cause = f"There is no dialect {name!r}."
        raise DmeshError(cause, fix="Write duckdb or trino.", file=file, line=1)
    return "trino" if name == "trino" else "duckdb"


def translate(
    sql: str, written_in: Dialect, engine: Dialect, file: Path, tables: Mapping[str, Table] = {}
) -> str:
    """`tables` are those that it reads, by name. Their columns settle stars, aliases and types."""
    if written_in == engine:
        return sql
    columns = tuple(
        (key, tuple((column.name, _type(column.type)) for column in table.columns))
        for key, table in tables.items()
    )
    return _translate(sql, written_in, engine, file, columns)


@lru_cache(maxsize=4096)  # the monitor reloads the mesh on each pass
def _translate(sql: str, written_in: Dialect, engine: Dialect, file: Path, tables: _Schema) -> str:
    try:
        query = _resolved(parse_query(sql, file, written_in).copy(), written_in, tables)
        for node in reversed(list(query.walk())):
            if (other := (for_trino if engine == "trino" else for_duckdb)(node)) is not None:
                node.replace(other)
        text = query.sql(engine, pretty=True, comments=False, unsupported_level=ErrorLevel.RAISE)
        _require_functions(text, engine, sql)
    except (UntranslatableError, SqlglotError) as error:
        known = isinstance(error, UntranslatableError | UnsupportedError)
        why = str(error).splitlines()[0].rstrip(".") if known else "it cannot be translated"
        raise DmeshError(
            f"This {_NAMES[written_in]} SQL cannot run on {_NAMES[engine]}: {why}.",
            fix="Write it another way.",
            file=file,
            line=getattr(error, "line", 1),
        ) from None
    return text


def _resolved(query: exp.Expr, dialect: Dialect, tables: _Schema) -> exp.Expr:
    schema = MappingSchema(dialect=dialect)
    for key, types in tables:
        domain, _, name = key.rpartition(".")
        columns = {'"' + column.replace('"', '""') + '"': type for column, type in types}
        schema.add_table(exp.table_(name, domain or None), columns)
    query = qualify(query, dialect=dialect, schema=schema, validate_qualify_columns=False)
    return annotate_types(query, schema=schema, dialect=dialect)


def _type(type: DataType) -> str:
    if type.kind is Kind.NUMBER and type.precision:
        return f"decimal({type.precision}, {type.scale or 0})"
    return _TYPES.get(type.kind, "unknown")


def _require_functions(text: str, engine: Dialect, written: str) -> None:
    known = CALLABLE if engine == "trino" else CALLABLE - LISTED | _duckdb_functions()
    for word, following in pairwise(tokenize(text, dialect=engine)):
        name = word.text.lower().rpartition(" ")[2]
        called = following.token_type is TokenType.L_PAREN and name.isidentifier()
        quoted = word.token_type in (TokenType.IDENTIFIER, TokenType.STRING)
        if called and not quoted and name not in known:
            line = written[: max(written.lower().find(name), 0)].count("\n") + 1
            raise UntranslatableError(f"it has no function {name}", line)


@cache
def _duckdb_functions() -> frozenset[str]:
    import duckdb

    with duckdb.connect() as con:
        rows = con.execute("SELECT function_name FROM duckdb_functions()").fetchall()
    return frozenset(name for (name,) in rows) | {"interval", "qualify", "struct"}
