"""YAML or JSON text, as editors save it, to plain data that remembers its lines."""

import codecs
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dmesh_dagster.contracts.syntax import explain
from dmesh_dagster.contracts.tree import Builder, too_deep
from dmesh_dagster.errors import DmeshError

MAX_BYTES = 8 * 2**20

Key = str | int

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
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
    builder = Builder(path)
    try:
        data = builder.build(yaml.parse(tidy, Loader=_LOADER))
    except yaml.YAMLError as error:
        if isinstance(error, yaml.MarkedYAMLError) and "nesting depth" in str(error.problem):
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise too_deep(path, line) from None  # libyaml looks ahead, and met its own limit
        raise explain(error, tidy, path) from None
    return Document(path, text, data, builder.lines)


def _limit_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        cause = f"The file is larger than the limit of {MAX_BYTES // 2**20} MB."
        raise DmeshError(cause, fix="Split it into several files.", file=path, line=1)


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
