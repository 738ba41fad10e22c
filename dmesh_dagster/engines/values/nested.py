"""JSON as any type. A value with one part of the wrong type does not fit."""

import re
from collections.abc import Callable
from functools import partial

from dmesh_dagster.contracts.dateformats import EPOCHS
from dmesh_dagster.contracts.model import DataType, Kind
from dmesh_dagster.engines.batch import Field
from dmesh_dagster.engines.precision import finer_digits
from dmesh_dagster.engines.sql import quote_name, quote_text
from dmesh_dagster.engines.types import LISTS, MOMENTS, NESTED, item_type, key_type
from dmesh_dagster.engines.values.hints import hint_for_value
from dmesh_dagster.engines.values.text import parse_text

_DOUBLE_DIGITS = 15


def member(json: str, key: str) -> str:
    """The JSON under a key of any spelling; NULL when it is absent or null."""
    return without_null(f"json_extract({json}, {path_to(key)})")


def path_to(key: str) -> str:
    if key in ("", "*"):  # a path cannot spell these, and a pointer can
        return quote_text(f"/{key}")
    return quote_text('$."' + key.replace("\\", "\\\\").replace('"', '\\"') + '"')


def without_null(json: str) -> str:
    return f"nullif({json}::VARCHAR, 'null')::JSON"


def json_text(json: str) -> str:
    """A string without its quotes, and anything else as written."""
    return f"json_extract_string({json}, '$')"


def exact_digits(json: str, type: DataType) -> str:
    """DuckDB reads a JSON fraction as a double. For a wider decimal, fractions become strings."""
    if not is_wide(type):
        return json
    token = r'("(?:[^"\\]|\\.)*")|(-?\d+[.eE][\d.eE+-]+)'
    marked = rf"regexp_replace({json}::VARCHAR, '{token}', '\1' || chr(1) || '\2' || chr(1), 'g')"
    return f"""replace(replace({marked}, chr(1) || chr(1), ''), chr(1), '"')::JSON"""


def is_wide(type: DataType) -> bool:
    parts = (part.type for part in (*type.fields, type.items) if part)
    return (type.precision or 0) > _DOUBLE_DIGITS or any(map(is_wide, parts))


def json_field(json: str, type: DataType) -> Field:
    """How to read any JSON expression: a whole cell, or one part of it."""
    json, nested = without_null(json), type.kind in NESTED
    raw = json if nested else json_text(json)
    value = parse_json(exact_digits(json, type), type)
    hint = partial(hint_for_value, type=type)
    return Field(raw, value, nested=nested, finer=finer_digits(type), hint=hint)


def parse_json(json: str, type: DataType, spelling: str | None = None) -> str:
    if type.kind in NESTED:
        return f"CASE WHEN {_fits(json, type)} THEN {_value(json, type)} END"
    value = parse_text(json_text(json), type, spelling)
    if type.kind is Kind.INTEGER:
        return f"CASE WHEN NOT {_is_rounded(json)} THEN {value} END"
    any_json = type.kind is Kind.STRING and type.physical in ("json", "jsonb", "variant")
    if type.kind in (Kind.STRING, *MOMENTS) and not any_json and not _is_all_digits(type.format):
        return f"CASE WHEN json_type({json}) = 'VARCHAR' THEN {value} END"
    return value


def _is_all_digits(format: str | None) -> bool:
    """Whether a number can be written in it. Year first, it has no leading zero to lose."""
    return format in EPOCHS or bool(re.fullmatch("yyyy[MdHms]*", format or ""))


def _is_rounded(json: str) -> str:
    """DuckDB reads 9007199254740993.0 as a double, which is another integer."""
    text = json_text(json)
    large = f"abs(TRY_CAST({text} AS DOUBLE)) >= 1e{_DOUBLE_DIGITS}"
    return f"if(json_type({json}) = 'DOUBLE', {large} AND regexp_matches({text}, '[.eE]'), false)"


# DuckDB's time to bind a query doubles with each lambda within another. So the test and the value
# are built apart, each with no lambda but one for each list.
def _fits(json: str, type: DataType) -> str:
    if type.kind not in NESTED:
        return f"({json} IS NULL OR {parse_json(json, type)} IS NOT NULL)"
    tests = [f"json_type({json}) = '{'ARRAY' if type.kind in LISTS else 'OBJECT'}'"]
    if type.kind is Kind.OBJECT:
        tests += [_fits(member(json, part.name), part.type) for part in type.fields]
    else:
        tests.append(f"NOT list_contains({_each(json, type, _fits)}, false)")
    if type.kind is Kind.MAP:  # keys that fit, and are distinct
        tests.append(f"list_unique({_keys(json, type)}) = len(json_keys({json}))")
    return f"({json} IS NULL OR {' AND '.join(tests)})"


def _value(json: str, type: DataType) -> str:
    """Of JSON that fits."""
    if type.kind in LISTS:
        value = _each(json, type, _value)
    elif type.kind is Kind.MAP:
        value = f"map({_keys(json, type)}, {_each(json, type, _value)})"
    elif type.kind is Kind.OBJECT and type.fields:
        parts = (
            f"{quote_name(p.name)} := {_value(member(json, p.name), p.type)}" for p in type.fields
        )
        value = f"struct_pack({', '.join(parts)})"
    else:
        return f"{json}::VARCHAR" if type.kind is Kind.OBJECT else parse_text(json_text(json), type)
    return f"CASE WHEN {json} IS NOT NULL THEN {value} END"


def _each(json: str, type: DataType, read: Callable[[str, DataType], str]) -> str:
    items = f"json_extract({json}, '{'$.*' if type.kind is Kind.MAP else '$[*]'}')"
    return f"list_transform({items}, lambda item: {read(without_null('item'), item_type(type))})"


def _keys(json: str, type: DataType) -> str:
    return f"list_transform(json_keys({json}), lambda k: {parse_text('k', key_type(type))})"
