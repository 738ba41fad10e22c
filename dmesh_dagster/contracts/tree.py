"""A YAML parser's events to dicts and lists, with the line of each entry.

Scalars stay text, to be typed by the field that holds them: only `true`, `false` and `null`
(or `~`, or nothing) are special. Nothing recurses, and each limit is met before memory is spent.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dmesh_dagster.errors import DmeshError

MAX_DEPTH = 64
MAX_VALUES = 500_000  # with every alias expanded
MAX_CHARACTERS = 32 * 2**20  # likewise

_SPECIAL = {"true": True, "false": False, "null": None, "~": None, "": None}


def too_deep(path: Path, line: int) -> DmeshError:
    cause = f"The nesting is deeper than the limit of {MAX_DEPTH} levels."
    return DmeshError(cause, fix="Flatten it.", file=path, line=line)


@dataclass(slots=True)
class _Value:
    """A value with its size, which an alias to it adds to the document again."""

    data: Any
    line: int
    values: int = 1
    characters: int = 0
    depth: int = 0


@dataclass(slots=True)
class _Open:
    """A mapping or list that is still being read."""

    value: _Value
    anchor: str | None
    key: _Value | None = None
    merged: list[dict[str, Any]] = field(default_factory=list)


class Builder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[int, dict[str | int, int]] = {}
        self.anchors: dict[str, _Value] = {}
        self.open: list[_Open] = []
        self.kept: list[object] = []  # an id is only unique while its object lives
        self.values = self.characters = 0

    def build(self, events: Iterable[Any]) -> Any:
        root = None
        for event in events:
            value = self._read(event)
            if value is None:
                continue
            if self.open:
                self._add(self.open[-1], value)
            elif root is None:
                root = value.data
            elif value.data is not None:
                cause = "The file holds more than one YAML document."
                raise self._error(cause, "Give each a file of its own.", value.line)
        return root

    def _read(self, event: Any) -> _Value | None:
        """The value that this event completes, if any."""
        kind, line = type(event), event.start_mark.line + 1
        if tag := getattr(event, "tag", None):
            self._check_tag(tag, line)
        if kind is yaml.ScalarEvent:
            is_key = self.open and not self.open[-1].key and type(self.open[-1].value.data) is dict
            literal = is_key or event.style or (tag and tag.endswith(":str"))
            data = event.value if literal else _SPECIAL.get(event.value, event.value)
            return self._anchor(event.anchor, self._count(_Value(data, line, 1, len(event.value))))
        if kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            data = {} if kind is yaml.MappingStartEvent else []
            self.lines[id(data)] = {}
            self.kept.append(data)
            self.open.append(_Open(self._count(_Value(data, line, depth=1)), event.anchor))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            closed = self.open.pop()
            for mapping in closed.merged:
                self._merge(closed.value.data, mapping)
            return self._anchor(closed.anchor, closed.value)
        elif kind is yaml.AliasEvent:
            if (known := self.anchors.get(event.anchor)) is None:
                cause = f"The alias *{event.anchor} names no complete value above it."
                raise self._error(cause, "If it is meant as text, put it in quotes.", line)
            copy = _Value(known.data, line, known.values, known.characters, known.depth)
            return self._count(copy)
        return None

    def _check_tag(self, tag: str, line: int) -> None:
        if not re.fullmatch(r"tag:yaml\.org,2002:\w+", tag):
            fix = "Write the value itself, in quotes if it starts with '!'."
            raise self._error(f"The YAML tag {tag!r} is not supported.", fix, line)

    def _anchor(self, anchor: str | None, value: _Value) -> _Value:
        if anchor:
            self.anchors[anchor] = value
        return value

    def _count(self, value: _Value) -> _Value:
        self.values += value.values
        self.characters += value.characters
        if len(self.open) + value.depth > MAX_DEPTH:
            raise too_deep(self.path, value.line)
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            cause = (
                f"With its aliases expanded, the file is past the limit of {MAX_VALUES:,} values"
                f" or {MAX_CHARACTERS // 2**20} MB of text."
            )
            raise self._error(cause, "Split it, or use fewer aliases.", value.line)
        return value

    def _add(self, parent: _Open, value: _Value) -> None:
        holder = parent.value
        holder.values += value.values
        holder.characters += value.characters
        holder.depth = max(holder.depth, value.depth + 1)
        lines = self.lines[id(holder.data)]
        if isinstance(holder.data, list):
            lines[len(holder.data)] = value.line
            holder.data.append(value.data)
        elif parent.key is None:
            self._check_key(value, lines)
            parent.key = value
        else:
            key, parent.key = parent.key, None
            if key.data == "<<":
                parent.merged += self._mappings(value)
            else:
                lines[key.data] = key.line
                holder.data[key.data] = value.data

    def _check_key(self, key: _Value, lines: dict[str | int, int]) -> None:
        if not isinstance(key.data, str):
            fix = "Put a value that starts with '{' or '[' in quotes."
            raise self._error("A key must be text.", fix, key.line)
        if key.data in lines:
            cause = f"The key {key.data!r} is repeated; it is first on line {lines[key.data]}."
            fix = "Keep one, or start a new list entry with '- '."
            raise self._error(cause, fix, key.line)

    def _mappings(self, value: _Value) -> list[dict[str, Any]]:
        mappings = value.data if isinstance(value.data, list) else [value.data]
        if not all(isinstance(mapping, dict) for mapping in mappings):
            raise self._error("'<<' merges only mappings.", "Write `<<: *anchor`.", value.line)
        return mappings

    def _merge(self, target: dict[str, Any], source: dict[str, Any]) -> None:
        for key, data in source.items():
            if key not in target:
                target[key] = data
                self.lines[id(target)][key] = self.lines[id(source)][key]

    def _error(self, cause: str, fix: str, line: int) -> DmeshError:
        return DmeshError(cause, fix=fix, file=self.path, line=line)
