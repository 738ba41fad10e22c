"""Patterns run on RE2, which takes time in proportion to the text, so none can hang a check."""

import re
from functools import lru_cache

from dmesh_dagster.contracts.node import Node

MAX_LENGTH = 10_000
UNREADABLE = "pattern"

# What ECMA-262, the dialect of JSON Schema, counts as white space. RE2 counts ASCII only.
_SPACES = r"\t-\r\p{Z}\x{feff}"
_NOT_SPACES = (
    r"\x00-\x08\x0e-\x1f!-\x{9f}\x{a1}-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}"
    r"\x{202a}-\x{202e}\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}"
)
_TOKEN = re.compile(
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}|\\u\{[0-9a-fA-F]+\}"
    r"|\\Q.*?(?:\\E|\Z)|\\.|\(\?<(?=\w)|\[:\^?[a-z]+:\]|\[\^\](?![^\[]*\])|\[\^?\]?|.",
    re.DOTALL,
)
_OUTSIDE_CLASS = {
    r"\s": f"[{_SPACES}]",
    r"\S": f"[^{_SPACES}]",
    r"\Z": r"\z",
    "(?<": "(?P<",
    "[^]": "(?s:.)",
}
_INSIDE_CLASS = {r"\s": _SPACES, r"\S": _NOT_SPACES, r"\b": r"\x08"}
_ADVICE = (
    (r"\(\?<?[=!]", "Look-ahead and look-behind are not supported: use several rules instead."),
    (r"\\[1-9k]", "Back-references are not supported: use a sql rule instead."),
    (r"\{\d*,?\d{4}", "A repeat can count to 1,000: use minLength and maxLength instead."),
)


@lru_cache(maxsize=1024)
def to_re2(pattern: str) -> str:
    """A contract's pattern as RE2 spells it, for DuckDB, Arrow and Trino."""
    parts, in_class = [], False
    for token in _TOKEN.findall(pattern):
        if token.startswith(r"\u") and len(token) > 2:
            parts.append(rf"\x{{{_code_point(token)}}}")
        elif in_class:
            parts.append(_INSIDE_CLASS.get(token, token))
            in_class = token not in ("]", "[]", "[^]")
        else:
            parts.append(_OUTSIDE_CLASS.get(token, token))
            in_class = parts[-1] in ("[", "[^", "[]", "[^]")
    return "".join(parts)


def read_pattern(node: Node) -> str | None:
    """The node's pattern as written, if it can run."""
    pattern = node.scalar("pattern")
    if pattern is not None and (fault := _fault(pattern)):
        shown = pattern if len(pattern) <= 80 else f"{pattern[:80]}…"
        node.unreadable(UNREADABLE, f"The pattern '{shown}' cannot run: {fault}", "pattern")
        return None
    if pattern and "\b" in pattern:
        message = "In double quotes, \\b is a backspace and no word boundary. Use single quotes."
        node.warn("nonstandard", message, "pattern")
    return pattern


def _code_point(escape: str) -> str:
    units = re.findall("[0-9a-fA-F]+", escape)
    if len(units) == 1:
        return str(units[0])
    high, low = (int(unit, 16) & 0x3FF for unit in units)
    return f"{0x10000 + (high << 10) + low:x}"


@lru_cache(maxsize=1024)
def _fault(pattern: str) -> str | None:
    import re2  # type: ignore[import-untyped]

    if len(pattern) > MAX_LENGTH:
        return f"it is longer than the limit of {MAX_LENGTH:,} characters."
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(to_re2(pattern), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").split(":")[0]
        advice = (text for shape, text in _ADVICE if re.search(shape, pattern))
        return f"{cause}. {next(advice, 'Write it in RE2 syntax.')}"
    return None
