"""Trino SQL that reads a typed value as a contract type, and gives NULL where it does not fit.

It keeps to the rules of DuckDB's side. What cannot be judged here is an error, never a pass.
"""

import re
from dataclasses import dataclass

from dmesh_dagster.contracts.dateformats import OFFSET
from dmesh_dagster.contracts.model import DataType, Kind
from dmesh_dagster.engines.sql import quote_name, quote_text
from dmesh_dagster.engines.trino.types import trino_type
from dmesh_dagster.engines.types import (
    LISTS,
    MAX_DIGITS,
    NESTED,
    NUMBERS,
    integer_range,
    item_type,
    key_type,
    scale_of,
)
from dmesh_dagster.engines.values.moments import needs_offset
from dmesh_dagster.engines.values.numbers import PLAIN
from dmesh_dagster.errors import DmeshError

_WHOLE = ("tinyint", "smallint", "integer", "bigint")
_FLOATS = ("real", "double")
_TEXTS = ("varchar", "char", "uuid", "ipaddress")
_CONTAINERS = ("array", "map", "row")
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d+)?)?"


@dataclass(frozen=True)
class Given:
    """A type as Trino spells it, such as row(id bigint, tags array(varchar))."""

    text: str

    @property
    def name(self) -> str:
        return re.split(r"[( ]", self.text.lower())[0]

    @property
    def zoned(self) -> bool:
        return self.name in ("time", "timestamp") and self.text.lower().endswith("with time zone")

    @property
    def arguments(self) -> list[str]:
        arguments, depth = [""], 0
        for token in re.findall(r'"[^"]*"|.', self.text[self.text.index("(") + 1 : -1]):
            depth += (token == "(") - (token == ")")
            if token == "," and depth == 0:
                arguments.append("")
            else:
                arguments[-1] += token
        return [argument.strip() for argument in arguments]

    @property
    def fields(self) -> dict[str, "Given"]:
        """Of a row, by lower-cased name."""
        named = (re.fullmatch(r'(?:"((?:[^"]|"")*)"|(\w+)) (.*)', each) for each in self.arguments)
        return {(m[2] or m[1].replace('""', '"')).lower(): Given(m[3]) for m in named if m}


def as_text(raw: str, given: Given) -> str:
    """How a value is shown in a report, which is as DuckDB would spell it where that matters."""
    if given.name == "json":
        return f"json_format({raw})"
    if given.name in _CONTAINERS:
        return f"json_format(CAST({_jsonable(raw, given)} AS json))"
    if given.name == "varbinary":
        return f"from_utf8({raw})"
    if given.name in _FLOATS:  # a plain cast gives 3.7E0
        shortest = f"json_format(CAST({raw} AS json))"
        return f"if(is_finite({raw}), {shortest}, lower(CAST({raw} AS varchar)))"
    return f"CAST({raw} AS varchar)"


def _jsonable(raw: str, given: Given, depth: int = 0) -> str:
    """Trino casts few types to JSON, so the others become text first."""
    item = f"shown{depth}"
    if given.name == "array":
        return (
            f"transform({raw}, {item} -> {_jsonable(item, Given(given.arguments[0]), depth + 1)})"
        )
    if given.name == "map":
        key, value = map(Given, given.arguments)
        values = f"transform(map_values({raw}), {item} -> {_jsonable(item, value, depth + 1)})"
        return f"map(transform(map_keys({raw}), {item} -> {as_text(item, key)}), {values})"
    if given.name == "row" and given.fields:
        parts = (
            f"CAST({_jsonable(f'({raw}).{quote_name(n)}', t, depth + 1)} AS json)"
            for n, t in given.fields.items()
        )
        names = ", ".join(map(quote_text, given.fields))
        return f"if({raw} IS NOT NULL, map(ARRAY[{names}], ARRAY[{', '.join(parts)}]))"
    plain = (*_WHOLE, *_FLOATS, "decimal", "boolean", "varchar", "json", "row", "unknown")
    return raw if given.name in plain else as_text(raw, given)


def parse(raw: str, given: Given, type: DataType, depth: int = 0) -> str:
    target = trino_type(type)
    if given.name == "unknown":
        return f"CAST(NULL AS {target})"
    if type.kind in NESTED:
        return _nested(raw, given, type, depth)
    if type.kind in NUMBERS:
        return _number(raw, given, type)
    if type.kind in (Kind.STRING, Kind.ANY):
        fits = given.name in (*_TEXTS, *_WHOLE, "boolean", "date") or type.kind is Kind.ANY
        json = given.name in ("json", *_CONTAINERS) and type.physical in (
            "json",
            "jsonb",
            "variant",
        )
        return as_text(raw, given) if fits or json else "CAST(NULL AS varchar)"
    if type.kind is Kind.BOOLEAN:
        return _boolean(raw, given)
    return _moment(raw, given, type)


def _matches(text: str, pattern: str) -> str:
    whole = quote_text(rf"\A(?:{pattern})\z")
    return f"regexp_like({text}, {whole})"


def _boolean(raw: str, given: Given) -> str:
    if given.name == "boolean":
        return raw
    if given.name in (*_WHOLE, *_FLOATS):
        return f"CASE {raw} WHEN 1 THEN true WHEN 0 THEN false END"
    word = f"lower(trim({as_text(raw, given)}))"
    return (
        f"CASE WHEN {word} IN ('true', 't', 'yes', '1') THEN true "
        f"WHEN {word} IN ('false', 'f', 'no', '0') THEN false END"
    )


def _number(raw: str, given: Given, type: DataType) -> str:
    target, text = trino_type(type), f"trim({as_text(raw, given)})"
    if target in _FLOATS:
        direct = given.name in (*_WHOLE, "decimal", "double", target)
        number = (
            f"CAST({raw} AS {target})"
            if direct
            else f"if({_matches(text, PLAIN)}, TRY_CAST({text} AS {target}))"
        )
        return f"if(is_finite({number}), {number})"
    if given.name in (*_WHOLE, "decimal"):
        exact = (
            raw if given.name in _WHOLE else f"if({raw} = truncate({raw}, {scale_of(type)}), {raw})"
        )
    else:
        digits = f"replace(regexp_extract({text}, '[0-9.]+'), '.')"
        whole = f"regexp_extract({text}, '^[+-]?([0-9]*)', 1)"
        exponent = f"coalesce(TRY_CAST(regexp_extract({text}, '[eE](.*)', 1) AS integer), 0)"
        places = f"length(rtrim({digits}, '0')) - length({whole}) - {exponent}"
        read = f"TRY_CAST({text} AS decimal({MAX_DIGITS},{scale_of(type)}))"
        exact = f"if({_matches(text, PLAIN)} AND {places} <= {scale_of(type)}, {read})"
    number = f"TRY_CAST({exact} AS {target})"
    if type.kind is Kind.INTEGER:
        low, high = (f"CAST('{edge}' AS {target})" for edge in integer_range(type))
        return f"if({number} BETWEEN {low} AND {high}, {number})"
    return number


def _moment(raw: str, given: Given, type: DataType) -> str:
    target = trino_type(type)
    if given.name in _TEXTS:
        return _moment_in_text(f"trim({as_text(raw, given)})", type)
    timed = given.name in (("time",) if type.kind is Kind.TIME else ("date", "timestamp"))
    refused = type.zoned is False if given.zoned else needs_offset(type)
    if not timed or refused:
        return f"CAST(NULL AS {target})"
    utc = f"({raw} AT TIME ZONE '+00:00')" if given.zoned else raw
    if type.kind is Kind.DATE:
        return (
            raw
            if given.name == "date"
            else f"if({utc} = date_trunc('day', {utc}), CAST({utc} AS date))"
        )
    if type.kind is Kind.TIMESTAMP and type.zoned is not False and not given.zoned:
        zone = quote_text(type.default_zone or "UTC")
        return f"with_timezone(CAST({raw} AS timestamp(6)), {zone})"
    return f"CAST({utc} AS {target})"


def _moment_in_text(text: str, type: DataType) -> str:
    if type.format and not type.format.startswith(("yyyy-MM-dd", "HH:mm")):
        raise DmeshError(
            f"On Trino, a query's text is not read by the format {type.format}.",
            fix=f"Make it a {type.kind} in the query.",
        )
    name = "time" if type.kind is Kind.TIME else "timestamp"
    shape = _CLOCK if name == "time" else rf"\d{{4}}-\d\d-\d\d([T ]{_CLOCK})?"
    tidy = f"regexp_replace(regexp_replace({text}, '(?<=\\d)T', ' '), ' ?(Z|UTC)$', '+00:00')"
    branches = (
        f"WHEN {_matches(text, pattern)} "
        f"THEN {_moment(f'TRY_CAST({tidy} AS {held})', Given(held), type)}"
        for pattern, held in (
            (shape, f"{name}(6)"),
            (rf"{shape} ?(Z|UTC|{OFFSET})", f"{name}(6) with time zone"),
        )
    )
    return f"CASE {' '.join(branches)} END"


def _nested(raw: str, given: Given, type: DataType, depth: int) -> str:
    """The whole value is NULL if any part of it does not fit."""
    target, item = trino_type(type), f"item{depth}"

    def each(items: str, held: str, wanted: DataType) -> tuple[str, str]:
        value = parse(item, Given(held), wanted, depth + 1)
        return (
            f"transform({items}, {item} -> {value})",
            f"all_match({items}, {item} -> {item} IS NULL OR {value} IS NOT NULL)",
        )

    if (
        type.kind is Kind.OBJECT
        and not type.fields
        and given.name in ("varchar", "json", "row", "map")
    ):
        value = as_text(raw, given)
        fits = f"starts_with(json_format(try(json_parse({value}))), '{{')"
    elif type.kind in LISTS and given.name == "array":
        value, fits = each(raw, given.arguments[0], item_type(type))
    elif type.kind is Kind.MAP and given.name == "map":
        keys, keys_fit = each(f"map_keys({raw})", given.arguments[0], key_type(type))
        values, values_fit = each(f"map_values({raw})", given.arguments[1], item_type(type))
        value, fits = f"try(map({keys}, {values}))", f"{keys_fit} AND {values_fit}"
    elif type.kind is Kind.OBJECT and given.name == "row":
        value, fits = _row(raw, given, type, depth)
    elif given.name in ("varchar", "json"):
        raise DmeshError(
            "On Trino, a query's JSON is not read as a nested type.", fix=f"Cast it to {target}."
        )
    else:
        return f"CAST(NULL AS {target})"
    return f"if({fits}, CAST({value} AS {target}))"


def _row(raw: str, given: Given, type: DataType, depth: int) -> tuple[str, str]:
    values, tests = [], [f"{raw} IS NOT NULL"]
    for part in type.fields:
        held = given.fields.get(part.name.lower())
        member = f"({raw}).{quote_name(part.name)}" if held else "NULL"
        values.append(parse(member, held or Given("unknown"), part.type, depth + 1))
        tests.append(f"({member} IS NULL OR {values[-1]} IS NOT NULL)")
    return f"ROW({', '.join(values)})", " AND ".join(tests)
