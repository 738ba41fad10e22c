"""YAML or JSON text to plain data that remembers its lines.

Scalars stay text, to be typed by the field that holds them: only `true`, `false` and `null`
(or `~`, or nothing) are special. The tree is built from parser events, without recursion, so
that each limit is met before memory is spent.
"""

import codecs
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dmesh_dagster.contracts.syntax import explain
from dmesh_dagster.errors import DmeshError

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 500_000  # with every alias expanded
MAX_CHARACTERS = 4 * MAX_BYTES  # likewise

Key = str | int

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SPECIAL = {"true": True, "false": False, "null": None, "~": None, "": None}
# UTF-32's come first, as one of them starts with one of UTF-16's.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_LINE_START = re.compile(r"^[ \xa0-]*+(?:\w++:[ \xa0]++)?", re.MULTILINE)
_TRAILING_SPACE = re.compile(r"(?<![ \t])[ \t]++$", re.MULTILINE)


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    data: Any
    _lines: dict[int, dict[Key, int]] = field(repr=False)  # by the id of a dict or list

    def line(self, *keys: Key) -> int:
        """The line of what these keys lead to, or of the nearest part of it that exists."""
        line, value = 1, self.data
        for key in keys:
            lines = self._lines.get(id(value), {})
            if key in lines:
                line, value = lines[key], value[key]
            elif key != 0:  # one entry may be written without its list
                break
        return line


def decode(content: bytes) -> str:
    """Text as editors save it: UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    encoding = next(
        (name for mark, name in BYTE_ORDER_MARKS if content.startswith(mark)), "utf-8-sig"
    )
    if encoding == "utf-8-sig" and content[:2].count(0) == 1:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        # What neither can read becomes a character that parsing refuses, with its line.
        return content.decode("cp1252", errors="replace").replace("\ufffd", "\0")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DmeshError(f"Cannot read the file: {error.strerror}.", file=path) from None
    _limit_size(len(content), path)
    return decode(content)


def read_document(path: Path) -> Document:
    return parse_document(read_text(path), path)


def parse_document(text: str, path: Path) -> Document:
    _limit_size(len(text), path)
    tidy = _tidy(text)
    builder = _Builder(path)
    try:
        data = builder.build(yaml.parse(tidy, Loader=_LOADER))
    except yaml.YAMLError as error:
        if isinstance(error, yaml.MarkedYAMLError) and "nesting depth" in str(error.problem):
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise _too_deep(path, line) from None  # libyaml looks ahead, and met its own limit
        raise explain(error, tidy, path) from None
    return Document(path, text, data, builder.lines)


def _limit_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        cause = f"The file is larger than the limit of {MAX_BYTES // 2**20} MB."
        raise DmeshError(cause, fix="Split it into several files.", file=path, line=1)


def _too_deep(path: Path, line: int) -> DmeshError:
    cause = f"The nesting is deeper than the limit of {MAX_DEPTH} levels."
    return DmeshError(cause, fix="Flatten it.", file=path, line=line)


def _tidy(text: str) -> str:
    """Undoes what editors and the clipboard add, keeping every line where it is."""
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if "\xa0" in text:
        text = _LINE_START.sub(lambda start: start[0].replace("\xa0", " "), text)
    text = _TRAILING_SPACE.sub("", text)
    if text.lstrip().startswith("{") and _is_json(text):
        # YAML takes all of JSON but for tabs and the escapes of surrogate pairs.
        return _JSON_STRING.sub(_as_yaml_string, text.replace("\t", " "))
    return text if text.endswith("\n") else text + "\n"


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _as_yaml_string(string: re.Match[str]) -> str:
    if string[0].isascii() and "\\u" not in string[0]:
        return string[0]
    quoted = json.dumps(json.loads(string[0]), ensure_ascii=False)
    return "".join(char if char.isascii() else f"\\U{ord(char):08x}" for char in quoted)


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


class _Builder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[int, dict[Key, int]] = {}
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
            raise _too_deep(self.path, value.line)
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

    def _check_key(self, key: _Value, lines: dict[Key, int]) -> None:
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
