"""What a column's name and properties say about it."""

import re
from collections.abc import Iterator
from functools import lru_cache

from dmesh_dagster.contracts.model import Column

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_KEY_ENDINGS = ("id", "key", "uuid", "guid", "ref", "no", "number", "identifier")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`customerID` and `Customer id` are both ("customer", "id")."""
    return tuple(word.lower() for word in _WORD.findall(name))


def key_stem(name: str) -> str | None:
    """What a key column is the key of: `customer` for `customer_id`."""
    parts = words(name)
    return "_".join(parts[:-1]) if len(parts) > 1 and parts[-1] in _KEY_ENDINGS else None


def declared(column: Column, name: str) -> str | None:
    """A custom property, such as `unit` or `currency`."""
    value = column.custom.get(name) or column.rest.get(name)
    return str(value) if value else None


def with_nested(column: Column) -> Iterator[Column]:
    yield column
    for part in (*column.type.fields, column.type.items):
        if part:
            yield from with_nested(part)
