"""The published JSON schema of ODCS, as the keys and values that each part may hold.

Validating with a general library takes longer than all the rest of loading, cannot type text by
the field that holds it, and reports a misspelled key without a suggestion.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Schema = dict[str, Any]


@dataclass
class Shape:
    """A part of the schema with its alternatives merged: it allows what any of them does."""

    name: str  # of its definition, if it has one
    types: set[str] = field(default_factory=set)
    keys: dict[str, Schema] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    items: Schema | None = None


_SHAPES: dict[int, Shape] = {}


@cache
def odcs_schema() -> Schema:
    package = find_spec("open_data_contract_standard")
    assert package and package.origin
    schema: Schema = json.loads(Path(package.origin).with_name("schema.json").read_bytes())
    return schema


def shape_of(schema: Schema) -> Shape:
    """For a part of `odcs_schema()`."""
    if id(schema) not in _SHAPES:
        shape = Shape(schema.get("$ref", "").rpartition("/")[2])
        for part, always in _parts(schema, always=True):
            types = part.get("type", [])
            shape.types.update([types] if isinstance(types, str) else types)
            shape.keys = part.get("properties", {}) | shape.keys
            shape.items = shape.items or part.get("items")
            if always:
                shape.required += part.get("required", [])
                shape.choices += part.get("enum", [])
        _SHAPES[id(schema)] = shape
    return _SHAPES[id(schema)]


def _parts(schema: Schema, *, always: bool) -> Iterator[tuple[Schema, bool]]:
    """The schemas that this one is made of, and whether each applies unconditionally."""
    yield schema, always
    if "$ref" in schema:
        target = odcs_schema()
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        yield from _parts(target, always=always)
    for part in schema.get("allOf", ()):
        yield from _parts(part, always=always)
    for part in (*schema.get("oneOf", ()), *schema.get("anyOf", ()), schema.get("then")):
        if part:
            yield from _parts(part, always=False)
