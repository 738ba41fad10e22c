"""Parsing that keeps each function's name and arguments as they were written."""

from functools import cache

from sqlglot import Dialect, exp
from sqlglot.parser import Parser

from dmesh_dagster.mesh.sql import line_of

# Those whose arguments are not just a list.
_SYNTAX = (
    *("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM"),
    *("JSON_OBJECT", "JSON_QUERY", "JSON_VALUE", "LISTAGG", "NORMALIZE"),
)
# Those that sqlglot must know, to work out types.
_TYPED = (
    *("COALESCE", "IFNULL", "NULLIF", "IF", "GREATEST", "LEAST", "GROUPING", "STRUCT_PACK"),
    *("TRANSFORM", "LIST_TRANSFORM", "FILTER", "LIST_FILTER"),
)


class UntranslatableError(Exception):
    def __init__(self, why: str, node: exp.Expr) -> None:
        super().__init__(why)
        self.line = line_of(node)


def no_translation(what: str, node: exp.Expr) -> UntranslatableError:
    return UntranslatableError(f"dmesh has no exact translation of {what}", node)


def shown(node: exp.Expr) -> str:
    """For a message: short, and with its columns named as people write them."""
    bare = node.transform(lambda n: exp.Var(this=n.name) if isinstance(n, exp.Column) else n)
    return bare.sql("duckdb")[:60]


def parse_plainly(sql: str, dialect: str) -> list[exp.Expr]:
    """The statements. Raises SqlglotError."""
    spoken = Dialect.get_or_raise(dialect)
    parsed = _parser(dialect)(dialect=spoken).parse(spoken.tokenize(sql), sql)
    return [each for each in parsed if each and not isinstance(each, exp.Semicolon)]


@cache
def _parser(dialect: str) -> type[Parser]:
    usual = Dialect.get_or_raise(dialect).parser_class
    known = {
        "FUNCTIONS": {name: usual.FUNCTIONS[name] for name in _TYPED if name in usual.FUNCTIONS},
        "FUNCTION_PARSERS": {n: p for n, p in usual.FUNCTION_PARSERS.items() if n in _SYNTAX},
        "TYPE_LITERAL_PARSERS": usual.TYPE_LITERAL_PARSERS
        | dict.fromkeys((exp.DType.DECIMAL, exp.DType.CHAR), _sized_literal),
    }
    return type("PlainParser", (usual,), known)


def _sized_literal(_: Parser, literal: exp.Expr, type: exp.DataType) -> exp.Expr:
    """sqlglot makes a plain cast of Trino's DECIMAL '1.50', which rounds it to 2."""
    text, digits = literal.name, sum(map(str.isdigit, literal.name))
    sizes = [len(text)] if type.is_type("char") else [digits, len(text.partition(".")[2])]
    if not type.expressions:
        type.set("expressions", type_sizes(*sizes))
    return exp.Cast(this=literal, to=type)


def type_sizes(*sizes: int) -> list[exp.Expr]:
    return [exp.DataTypeParam(this=exp.Literal.number(size)) for size in sizes]
