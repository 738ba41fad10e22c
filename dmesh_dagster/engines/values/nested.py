"""JSON as any type. A value with one part of the wrong type does not fit."""

from functools import partial

from dmesh_dagster.contracts.model import DataType, Kind
from dmesh_dagster.engines.batch import Field
from dmesh_dagster.engines.sql import let, quote_name, quote_text
from dmesh_dagster.engines.types import LISTS, MOMENTS, NESTED, item_type, key_type, sql_type
from dmesh_dagster.engines.values.hints import hint_for_value
from dmesh_dagster.engines.values.text import parse_text

_DOUBLE_DIGITS = 15


def member(json: str, key: str) -> str:
    """The JSON under a key of any spelling; NULL when it is absent or null."""
    path = '$."' + key.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if key in ("", "*"):  # a path cannot spell these, and a pointer can
        path = f"/{key}"
    return without_null(f"json_extract({json}, {quote_text(path)})")


def without_null(json: str) -> str:
    return f"nullif({json}::VARCHAR, 'null')::JSON"


def json_text(json: str) -> str:
    """A string without its quotes, and anything else as written."""
    return f"json_extract_string({json}, '$')"


def exact_digits(json: str, type: DataType) -> str:
    """DuckDB reads a JSON fraction as a double. For a wider decimal, fractions become strings."""
    if not _wide(type):
        return json
    token = r'("(?:[^"\\]|\\.)*")|(-?\d+\.\d+(?:[eE][+-]?\d+)?)'
    marked = rf"regexp_replace({json}::VARCHAR, '{token}', '\1' || chr(1) || '\2' || chr(1), 'g')"
    return f"""replace(replace({marked}, chr(1) || chr(1), ''), chr(1), '"')::JSON"""


def _wide(type: DataType) -> bool:
    parts = (part.type for part in (*type.fields, type.items) if part)
    return (type.precision or 0) > _DOUBLE_DIGITS or any(map(_wide, parts))


def json_field(json: str, type: DataType) -> Field:
    """How to read any JSON expression: a whole cell, or one part of it."""
    json, nested = without_null(json), type.kind in NESTED
    raw = json if nested else json_text(json)
    value = parse_json(exact_digits(json, type), type)
    return Field(raw, value, nested=nested, hint=partial(hint_for_value, type=type))


def parse_json(json: str, type: DataType, spelling: str | None = None) -> str:
    if type.kind in LISTS:
        items = f"json_extract({json}, '$[*]')"
        return _when(json, "ARRAY", _each(items, item_type(type)))
    if type.kind is Kind.MAP:
        return _when(json, "OBJECT", _map(json, type))
    if type.kind is Kind.OBJECT:
        return _when(json, "OBJECT", _struct(json, type) if type.fields else f"{json}::VARCHAR")
    value = parse_text(json_text(json), type, spelling)
    if type.kind is Kind.STRING and type.physical in ("json", "jsonb", "variant"):
        return value
    return _when(json, "VARCHAR", value) if type.kind in (Kind.STRING, *MOMENTS) else value


def _when(json: str, json_type: str, value: str) -> str:
    return f"CASE WHEN json_type({json}) = '{json_type}' THEN {value} END"


def _each(items: str, type: DataType) -> str:
    """A list of JSON as a list of `type`, or NULL if an item does not fit."""
    given = f"list_transform({items}, lambda item: {without_null('item')})"
    read = f"list_transform(given, lambda item: {parse_json('item', type)})"
    whole = "CASE WHEN list_count(items) IS NOT DISTINCT FROM list_count(given) THEN items END"
    return let("given", given, let("items", read, whole))


def _struct(json: str, type: DataType) -> str:
    names = [quote_name(part.name) for part in type.fields]
    pairs = list(zip(names, type.fields, strict=True))
    given = ", ".join(f"{name} := {member(json, part.name)}" for name, part in pairs)
    read = ", ".join(f"{name} := {parse_json(f'given.{name}', part.type)}" for name, part in pairs)
    fits = " AND ".join(f"(given.{name} IS NULL OR parts.{name} IS NOT NULL)" for name in names)
    whole = let("parts", f"struct_pack({read})", f"CASE WHEN {fits} THEN parts END")
    return let("given", f"struct_pack({given})", whole)


def _map(json: str, type: DataType) -> str:
    keys = f"list_transform(json_keys({json}), lambda k: {parse_text('k', key_type(type))})"
    values = _each(f"json_extract({json}, '$.*')", item_type(type))
    usable = "list_unique(entries.k) = len(entries.k) AND entries.v IS NOT NULL"
    built = f"CASE WHEN {usable} THEN map(entries.k, entries.v)::{sql_type(type)} END"
    return let("entries", f"struct_pack(k := {keys}, v := {values})", built)
