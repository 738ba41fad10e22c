"""A column and the fields, items and keys nested in it, and the SQL that reaches their values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from dmesh_dagster.contracts.model import Column, Kind
from dmesh_dagster.engines.batch import Batch, Field
from dmesh_dagster.engines.sql import quote_text
from dmesh_dagster.engines.values.nested import json_field, member

CONTAINERS = {
    Kind.ARRAY: ("ARRAY", "JSON[]"),
    Kind.VECTOR: ("ARRAY", "JSON[]"),
    Kind.OBJECT: ("OBJECT", "JSON"),
    Kind.MAP: ("OBJECT", "MAP(VARCHAR, JSON)"),
}
Pick = Callable[[Field], str]


@dataclass(frozen=True)
class Part:
    lineage: tuple[Column, ...]  # from the table's column down to this one
    label: str  # such as items[].quantity

    @property
    def column(self) -> Column:
        return self.lineage[-1]

    @property
    def root(self) -> Column:
        return self.lineage[0]

    @property
    def inner(self) -> bool:
        return len(self.lineage) > 1

    @property
    def flat(self) -> bool:
        """Whether it is a column of plain values."""
        return self.root.type.kind not in CONTAINERS

    @property
    def sensitive(self) -> bool:
        classes = {each.classification for each in self.lineage}
        return self.column.sensitive or not classes <= {None, "public", "internal"}

    def family(self) -> Iterator["Part"]:
        """This part, then every part within it."""
        yield self
        type = self.column.type
        children = [(field, f".{field.name}") for field in type.fields]
        for child, step in (*children, (type.keys, ".<key>"), (type.items, "[]")):
            if child is not None:
                yield from Part((*self.lineage, child), self.label + step).family()


def whole(column: Column) -> Part:
    return Part((column,), column.name)


def with_named_fields(batch: Batch) -> Batch:
    """The same batch, with each field worked out once however many rules mention it."""
    read, fields = [f"{batch.position or 'NULL'} AS __position"], {}
    for index, (name, field) in enumerate(batch.fields.items()):
        read += [f"{field.raw} AS __raw{index}", f"{field.value} AS __value{index}"]
        fields[name] = replace(field, raw=f"__raw{index}", value=f"__value{index}")
    relation = f"(SELECT {', '.join(read)} FROM {batch.relation})"
    position = batch.position and "__position"
    return replace(batch, relation=relation, fields=fields, position=position)


def misfit(cell: Field) -> str:
    return "false" if cell.exact else f"({cell.raw} IS NOT NULL AND {cell.value} IS NULL)"


def text_of(*cells: Field) -> str:
    return " || ', ' || ".join(f"CAST({cell.raw} AS VARCHAR)" for cell in cells)


def select_cells(
    batch: Batch, part: Part, picks: Mapping[str, Pick], *, as_arrived: bool = False
) -> str:
    """A query with a row for each value of the part: `pos`, and a column for each pick."""
    field = batch.fields[part.root.name]
    if part.flat:
        return numbered(batch, {name: pick(field) for name, pick in picks.items()})

    def pack(cell: Field) -> str:
        return "{" + ", ".join(f"'{name}': {pick(cell)}" for name, pick in picks.items()) + "}"

    lists = numbered(batch, {"cells": list_cells(field, part, pack, as_arrived=as_arrived)})
    return f"SELECT pos, cell.* FROM (SELECT pos, unnest(cells) AS cell FROM ({lists}))"


def numbered(batch: Batch, columns: Mapping[str, str]) -> str:
    selected = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
    return f"SELECT row_number() OVER () - 1 AS pos, {selected} FROM {batch.relation}"


def list_cells(field: Field, part: Part, pick: Pick, *, as_arrived: bool = False) -> str:
    """A list of what `pick` makes of each value that one row holds for the part.

    A cell with a part of the wrong type has no typed value, so it is walked as JSON: one bad part
    hides no fault in another. `as_arrived` walks every cell so, which keeps undeclared keys.
    """
    arrived = Field(field.raw, _from_json(f"TRY_CAST({field.raw} AS JSON)", part.root).value)
    if as_arrived:
        return _walk(arrived, part.lineage, pick, _from_json)
    typed = _walk(Field(field.raw, field.value, exact=True), part.lineage, pick, _from_typed)
    if field.exact:
        return typed
    if not part.inner:
        # A refused cell stays a misfit unless one of its parts takes the blame.
        blamed = [
            f"list_contains({_walk(arrived, each.lineage, misfit, _from_json)}, true)"
            for each in part.family()
            if each is not part
        ]
        excused = " OR ".join(blamed) or "false"
        arrived = Field(field.raw, f"CASE WHEN {excused} THEN {arrived.value} END")
    untyped = _walk(arrived, part.lineage, pick, _from_json)
    return f"CASE WHEN {misfit(field)} THEN {untyped} ELSE {typed} END"


def _from_typed(value: str, column: Column) -> Field:
    return Field(value, value, exact=True)


def _from_json(json: str, column: Column) -> Field:
    if column.type.kind not in CONTAINERS:
        return json_field(json, column.type)
    shape, type = CONTAINERS[column.type.kind]
    return Field(
        f"CASE WHEN json_type({json}) <> 'NULL' THEN CAST({json} AS VARCHAR) END",
        f"CASE WHEN json_type({json}) = '{shape}' THEN CAST({json} AS {type}) END",
    )


def _walk(
    cell: Field, lineage: tuple[Column, ...], pick: Pick, read: Callable[[str, Column], Field]
) -> str:
    if len(lineage) == 1:
        return f"[{pick(cell)}]"
    parent, child = lineage[:2]
    variable = f"__part{len(lineage)}"
    inner = _walk(read(variable, child), lineage[1:], pick, read)
    members = _members(cell.value, parent, child, json=read is _from_json)
    return f"flatten(list_transform(coalesce({members}, []), lambda {variable}: {inner}))"


def _members(value: str, parent: Column, child: Column, *, json: bool) -> str:
    """The list of the child's values in one value of its parent; NULL when that is NULL."""
    if child is parent.type.keys:
        keys = f"map_keys({value})"
        return f"list_transform({keys}, lambda __key: to_json(__key))" if json else keys
    if child is parent.type.items:
        return f"map_values({value})" if parent.type.kind is Kind.MAP else value
    name = child.name
    found = member(value, name) if json else f"struct_extract({value}, {quote_text(name)})"
    return f"CASE WHEN {value} IS NOT NULL THEN [{found}] END"
