"""JSON: an array of objects, one object after another as in JSON Lines, or an array under a key."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn, TextIO

import duckdb

from dmesh_dagster.contracts.model import Table
from dmesh_dagster.engines.columns import fold, folded_names, match_columns
from dmesh_dagster.engines.duckdb import Connection, describe_error, one_row
from dmesh_dagster.engines.formats.delimited import MAX_COLUMNS
from dmesh_dagster.engines.formats.encoding import Text
from dmesh_dagster.engines.formats.rows import MAX_ROW_BYTES, TOO_LONG, Rows
from dmesh_dagster.engines.options import ReadOptions
from dmesh_dagster.engines.sql import quote_files, unless_among
from dmesh_dagster.engines.values.nested import (
    exact_digits,
    is_wide,
    json_text,
    member,
    path_to,
    without_null,
)
from dmesh_dagster.errors import DmeshError

_SPACE = re.compile(r"[ \t\r\n]*")


def read_records(con: Connection, text: Text, table: Table | None, options: ReadOptions) -> Rows:
    with text.path.open(encoding="utf-8") as stream:
        layout = "array" if stream.read(2**16).lstrip().startswith("[") else "unstructured"
    relation = (
        f"read_json_objects({quote_files([text.path])}, format = '{layout}', "
        "compression = 'uncompressed', "
        f"maximum_object_size = {MAX_ROW_BYTES}, hive_partitioning = false)"
    )

    def locate(position: int, count: object) -> str:
        line, _ = next(islice(_walk(text), position, None))
        return f"{text.file}:{line}" + (f", record {position + 1}" if layout == "array" else "")

    if layout == "array" and not _is_closed(text):
        _refuse(text, "The file is cut off.")
    names = _keys(con, relation, text)
    rows = Rows(
        file=text.file,
        path=text.path,
        relation=relation,
        names=names,
        cells=(),
        locate=locate,
        json=True,
        notes=text.notes,
    )
    if layout != "array" and not folded_names(table) & set(map(fold, names)):
        rows = _unwrapped(con, rows, text)
    return _with_cells(rows, table, options)


def _with_cells(rows: Rows, table: Table | None, options: ReadOptions) -> Rows:
    """A record is parsed once for all its keys, and again only for a wide decimal."""
    if not rows.names:
        return rows
    members = f"json_extract(json, [{', '.join(map(path_to, rows.names))}])"
    relation = f"(SELECT json, {members} AS members FROM {rows.relation})"
    cells = [without_null(f"members[{index + 1}]") for index in range(len(rows.names))]
    numeric = tuple(f"json_type({cell}) <> 'VARCHAR'" for cell in cells)
    found = match_columns(rows.names, table, rows.file) if table else {}
    for column in table.columns if table else ():
        if (index := found.get(column.name)) is not None and is_wide(column.type):
            cells[index] = member(exact_digits("json", column.type), rows.names[index])
    cells = [unless_among(cell, json_text(cell), options.nulls) for cell in cells]
    return replace(rows, relation=relation, cells=tuple(cells), numeric=numeric)


def _keys(con: Connection, relation: str, text: Text) -> tuple[str, ...]:
    """The keys of all records. This scan also finds every fault of the file."""
    sound = "json_type(json) = 'OBJECT' AND list_unique(keys) = len(keys)"
    query = f"""
        SELECT key FROM (
            SELECT unnest(if({sound}, keys, [NULL])) AS key, generate_subscripts(keys, 1) AS place
            FROM (SELECT json, json_keys(json) AS keys FROM {relation})
        ) GROUP BY key ORDER BY min(place) NULLS FIRST, key LIMIT {MAX_COLUMNS + 1}"""
    try:
        names = tuple(key for (key,) in con.execute(query).fetchall())
        cause = "A record is not an object with distinct keys." if None in names else None
    except duckdb.InvalidInputException as error:
        cause = f"The file is not valid JSON: {describe_error(error)}"
    if cause:
        _refuse(text, cause)
    if len(names) > MAX_COLUMNS:
        raise DmeshError(
            f"The records have more than {MAX_COLUMNS:,} different keys.", file=text.file
        )
    return names


def _is_closed(text: Text) -> bool:
    """DuckDB accepts an array that stops after a comma."""
    with text.path.open("rb") as stream:
        stream.seek(max(text.path.stat().st_size - 2**16, 0))
        return stream.read().rstrip().endswith(b"]")


def _refuse(text: Text, cause: str) -> NoReturn:
    """Names the line at fault, or failing that gives `cause`."""
    for line, record in _walk(text):
        _require_object(record, text.file, line)
    raise DmeshError(cause, file=text.file)


def _unwrapped(con: Connection, rows: Rows, text: Text) -> Rows:
    """The records of an API's answer, such as {"data": [...]}."""
    if one_row(con, f"SELECT count(*) FROM (FROM {rows.relation} LIMIT 2)") != (1,):
        return rows
    kinds = ", ".join(f"json_type({member('json', key)}, '$[0]')" for key in rows.names)
    (items,) = one_row(con, f"SELECT [{kinds}] FROM {rows.relation}")
    keys = [key for key, item in zip(rows.names, items, strict=True) if item == "OBJECT"]
    if len(keys) != 1:
        return rows
    records = f"json_extract({member('json', keys[0])}, '$[*]')"
    relation = f"(SELECT unnest({records}) AS json FROM {rows.relation})"
    return replace(
        rows,
        relation=relation,
        names=_keys(con, relation, text),
        locate=lambda position, count: f"{text.file}, record {position + 1}",
        notes=(*rows.notes, f"The records were read from the key {keys[0]!r}."),
    )


def _require_object(record: Any, file: str, line: int) -> None:
    if not isinstance(record, tuple):
        raise DmeshError(
            f"The record on line {line} is not an object.",
            fix='Write each row as {"column": value}.',
            file=file,
            line=line,
        )
    seen = set()
    for key, _ in record:
        if key in seen:
            raise DmeshError(
                f"The record on line {line} has the key {key!r} twice.", file=file, line=line
            )
        seen.add(key)


def _walk(text: Text) -> Iterator[tuple[int, Any]]:
    """Each record with its line, slowly. An object comes as a tuple of pairs."""
    with text.path.open(encoding="utf-8") as stream:
        cursor = _Cursor(stream, text.file)
        in_array = cursor.take("[")
        while cursor.peek() not in ("", "]"):
            yield cursor.line, cursor.record()
            if in_array and not cursor.take(","):
                break
            if cursor.peek() == "]":
                raise cursor.fault("is missing: JSON allows no comma before the closing bracket.")
        if (in_array and not cursor.take("]")) or cursor.peek():
            raise cursor.fault("is not valid JSON." if cursor.peek() else "is cut off.")


class _Cursor:
    def __init__(self, stream: TextIO, file: str) -> None:
        self._stream, self._file = stream, file
        self._decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str)
        self._text, self._at, self.line = "", 0, 1

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _refill(self) -> bool:
        more = self._stream.read(2**20)
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._refill():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def record(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except RecursionError:
                raise self.fault("is nested too deeply.") from None
            except json.JSONDecodeError as error:
                # Only a fault near the end, or in a string, can be for want of more text.
                wanting = error.pos > len(self._text) - 16 or "Unterminated" in error.msg
                if wanting and len(self._text) - self._at > MAX_ROW_BYTES:
                    raise self.fault(TOO_LONG) from None
                if not (wanting and self._refill()):
                    raise self.fault(
                        f"is cut off or not valid JSON: {error.msg.lower()}."
                    ) from None
            else:
                self._advance(end)
                return value

    def fault(self, cause: str) -> DmeshError:
        return DmeshError(
            f"The record on line {self.line} {cause}", file=self._file, line=self.line
        )
