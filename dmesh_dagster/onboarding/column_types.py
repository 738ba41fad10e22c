"""The type of each column of a source, with the formats and settings that pin how it is read."""

from collections.abc import Mapping
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from dmesh_dagster.contracts.model import Column, DataType, Kind, Table
from dmesh_dagster.engines.duckdb import Connection, one_row
from dmesh_dagster.engines.sql import matches, quote_name, quote_text
from dmesh_dagster.engines.staging import typed_select
from dmesh_dagster.engines.values.moments import NAIVE
from dmesh_dagster.engines.values.numbers import respell
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.onboarding.draft import Draft, DraftColumn
from dmesh_dagster.onboarding.personal import is_personal_value
from dmesh_dagster.onboarding.source import Source
from dmesh_dagster.onboarding.spellings import EVERY_TYPE, MOMENTS, Spelling, find_spelling

_ISO_FORMATS = {
    Kind.DATE: "yyyy-MM-dd",
    Kind.TIME: "HH:mm:ss",
    Kind.TIMESTAMP: "yyyy-MM-dd'T'HH:mm:ss",
}
_AMOUNT = r"[-(]?\d[\d.,' ]*\)?"
# Values that a person reads as numbers or dates, and what would let dmesh do so.
_DISGUISES = {
    r"\d\d?[/.-](?:\d\d?|[A-Za-z]{3})[/.-]\d\d(?: \d\d?:\d\d.*)?": (
        "its years have two digits. If it holds dates, give it that logicalType and a format "
        "such as dd/MM/yy."
    ),
    rf"-?\p{{Sc}} ?{_AMOUNT}|{_AMOUNT}[\p{{Sc}}%]": (
        "its numbers have a currency or percent sign. Export them without, or convert them in SQL."
    ),
}


def draft_types(source: Source) -> Draft:
    types = source.types()
    if any(map(is_personal_value, types)) or all(name[:1].isdigit() for name in types):
        fix = "Add a line that names the columns, or point at it with --header-line."
        raise DmeshError("The first row holds data, not names.", fix=fix, file=source.file)
    draft = Draft([DraftColumn(name) for name in types])
    if source.holds == "typed":
        for column in draft.columns:
            column.values |= _declared(types[column.name])
    else:
        _type_text(draft, source, types)
    return draft


def _declared(type: DuckDBPyType) -> dict[str, Any]:
    """The ODCS keys of a type that the source declares, with what is nested in it."""
    if type.id == "struct":
        fields = [{"name": name, **_declared(part)} for name, part in _parts(type).items()]
        return {"logicalType": "object", "properties": fields}
    if type.id == "map":
        pair = {role: _declared(part) for role, part in _parts(type).items()}
        return {"logicalType": "map", "map": pair}
    if type.id in ("list", "array"):
        return {"logicalType": "array", "items": _declared(_parts(type)["child"])}
    column = DraftColumn("")
    column.declare_type("timestamp" if type.id.startswith("timestamp") else str(type))
    column.drop("name")
    return column.values


def _parts(type: DuckDBPyType) -> dict[str, Any]:
    return dict(type.children)


def _type_text(draft: Draft, source: Source, types: Mapping[str, DuckDBPyType]) -> None:
    untyped = (Column(name=name, type=DataType(kind=Kind.ANY)) for name in types)
    table = Table(name="draft", columns=tuple(untyped))
    batch = source.read(table)
    draft.to_do += batch.notes  # such as lines that were taken for a title
    con, texts = source.con, f"({typed_select(batch, table)})"
    spellings = {}
    for column in draft.columns:
        type = types[column.name]
        column.declare("logicalType", "integer" if type.id == "bigint" else "string")
        # JSON says which values are strings, and a string of digits stays one.
        tried = MOMENTS if (source.holds, type.id) == ("json", "varchar") else EVERY_TYPE
        if str(type) == "JSON":
            _declare_json(con, texts, column)
        elif type.id != "bigint" and (found := find_spelling(con, texts, column.name, tried)):
            spellings[column.name] = found
        elif type.id == "varchar" and source.holds == "text":
            _query_strays(con, texts, draft, column)
            _query_disguise(con, texts, draft, column)
    mark = _choose_mark(draft, source, spellings, types)
    for name, spelling in spellings.items():
        if spelling.type.kind is Kind.NUMBER:
            _declare_number(con, texts, draft.column(name), mark)
        elif spelling.type.kind is Kind.BOOLEAN:
            draft.column(name).declare("logicalType", "boolean")
        else:
            _declare_moment(draft, draft.column(name), spelling)
    if words := sorted({word for spelling in spellings.values() for word in spelling.nulls}):
        source.settings["nulls"] = [*source.settings.get("nulls", ()), *words]
        _query_nulls(con, texts, draft, words)


def _choose_mark(
    draft: Draft, source: Source, spellings: dict[str, Spelling], types: Mapping[str, DuckDBPyType]
) -> str:
    """A source has one decimal mark. A column that it does not settle is left as text."""
    numbers = {name: one for name, one in spellings.items() if one.type.kind is Kind.NUMBER}
    fitting = {}
    for name, one in numbers.items():
        plain = len(one.readings) > 1 and types[name].id != "varchar"  # as the reader took it
        fitting[name] = {"."} if plain else {mark for alike in one.readings for mark in alike}
    settled = (marks for marks in fitting.values() if len(marks) == 1)
    mark = source.settings.get("decimal") or next(iter(next(settled, [None])))
    for name, one in numbers.items():
        if mark not in fitting[name] if mark else len(one.readings) > 1:
            del spellings[name]
            draft.to_do.append(
                f"{name} is drafted as text, since its decimal mark is in doubt. "
                "If it is a number, give it that logicalType, and set `decimal` in domain.yaml."
            )
    if mark and source.holds == "text":
        source.settings["decimal"] = mark
    return str(mark or ".")


def _declare_number(con: Connection, texts: str, column: DraftColumn, mark: str) -> None:
    plain = f"(SELECT trim({respell(quote_name(column.name), mark)}) AS n FROM {texts})"
    whole, scale, scientific, fractional = one_row(
        con,
        "SELECT max(length(split_part(n, '.', 1))), max(length(split_part(n, '.', 2))), "
        f"bool_or(n ILIKE '%e%'), bool_or(split_part(n, '.', 2) NOT IN ('', '0')) FROM {plain}",
    )
    column.declare("logicalType", "number" if fractional or scientific else "integer")
    if scale and column.kind == "integer":  # as pandas writes a column with a gap
        column.guess("logicalType", "integer", "every value is whole")
    # Cents are exact, and so is a long whole part, which a float would round.
    if not scientific and whole + scale <= 38 and (scale == 2 or (fractional and whole > 12)):
        exact = f"decimal({18 if whole + scale < 16 else 38},{scale})"
        column.guess("physicalType", exact, f"no value has more than {scale} decimal places")


def _declare_moment(draft: Draft, column: DraftColumn, spelling: Spelling) -> None:
    type, (format, *rivals) = spelling.type, (alike[0] for alike in spelling.readings)
    column.declare("logicalType", type.kind.value)
    options: dict[str, Any] = {
        "format": format or _ISO_FORMATS[type.kind] + "XXX" * bool(type.zoned)
    }
    column.declare("logicalTypeOptions", options)
    if type.zoned:
        options["timezone"] = True
    elif type.kind is Kind.TIMESTAMP:
        options["defaultTimezone"] = "UTC"
        column.guess("logicalTypeOptions", options, "a value with no offset is in UTC")
    if rivals:
        column.guess("logicalTypeOptions", options, f"it may just as well be {rivals[0]}")
        draft.to_do.append(f"Confirm that {column.name} is {format}, and not {rivals[0]}.")


def _declare_json(con: Connection, texts: str, column: DraftColumn) -> None:
    starts = f"SELECT list(DISTINCT {quote_name(column.name)}[1]) FROM {texts}"
    found = set(one_row(con, starts)[0]) - {None}
    if len(found) == 1:
        column.declare("logicalType", "array" if found == {"["} else "object")
    else:
        column.declare("physicalType", "json")


def _query_strays(con: Connection, texts: str, draft: Draft, column: DraftColumn) -> None:
    """A total row or one mistyped cell turns a column of numbers or dates into text."""
    cell = quote_name(column.name)
    for what, shape in (("numbers", r"-?(?:0|[1-9]\d*)(?:[.,]\d+)?"), ("dates", NAIVE)):
        fit, codes = matches(cell, shape), matches(cell, r"[\d ()+-]+")
        counts = f"count_if({fit}), count_if(NOT {fit} AND NOT {codes}), count({cell})"
        fitting, strays, filled = one_row(con, f"SELECT {counts} FROM {texts}")
        if strays and fitting >= 0.75 * filled:
            column.guess("logicalType", "string", f"not all its values are {what}")
            draft.to_do.append(
                f"{column.name} is drafted as text, though {fitting:,} of its {filled:,} values "
                f"are {what}. If all should be, correct the rest and its logicalType."
            )


def _query_disguise(con: Connection, texts: str, draft: Draft, column: DraftColumn) -> None:
    shares = (f"avg({matches(quote_name(column.name), shape)}::INT)" for shape in _DISGUISES)
    found = one_row(con, f"SELECT {', '.join(shares)} FROM {texts}")
    for share, reason in zip(found, _DISGUISES.values(), strict=True):
        if share and share >= 0.75:
            draft.to_do.append(f"{column.name} is drafted as text, since {reason}")


def _query_nulls(con: Connection, texts: str, draft: Draft, words: list[str]) -> None:
    """`nulls` holds for the whole source, and in a text column NA may be Namibia."""
    listed = ", ".join(map(quote_text, words))
    for column in (column for column in draft.columns if column.kind == "string"):
        cell = quote_name(column.name)
        if word := one_row(con, f"SELECT min({cell}) FROM {texts} WHERE {cell} IN ({listed})")[0]:
            draft.to_do.append(
                f"Confirm that {word!r} means null in the text column {column.name} too. "
                "If not, take it out of `nulls` in domain.yaml."
            )
