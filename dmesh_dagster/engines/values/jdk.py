"""JDK date patterns, such as dd/MM/yyyy, as SQL that respells a value in ISO 8601."""

import re
from dataclasses import dataclass
from functools import cache

from dmesh_dagster.engines.sql import let, matches, quote_text

_MONTHS = "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? sep(?:t|tember)? oct(?:ober)? nov(?:ember)? dec(?:ember)?".split()  # noqa: E501, SIM905
OFFSET = r"[+-](?:0\d|1[0-8])(?::?[0-5]\d)?"
REGION = r"[A-Za-z]+(?:/[\w+-]+)+"
_TOKEN = re.compile(r"'(?:[^']|'')*'|([A-Za-z])\1*|.", re.DOTALL)
_DIGITS = {"M": "month", "L": "month", "d": "day", "H": "hour", "k": "hour", "h": "hour"} | {
    "K": "hour",
    "m": "minute",
    "s": "second",
}
# Abbreviations such as CST name several zones, so they are not read.
_ZONE = ("zone", rf"Z|UTC|GMT|(?:UTC|GMT)?{OFFSET}|{REGION}")
_WORDS = {
    "a": ("half", "[ap]m"),
    "E": ("weekday", "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"),
    "S": ("fraction", r"\d{1,9}"),
    "n": ("fraction", r"\d{9}"),
    "D": ("ordinal", r"\d{1,3}"),
    "T": (None, "T"),  # often left unquoted
} | dict.fromkeys("XxZzVO", _ZONE)


@dataclass(frozen=True)
class Pattern:
    regex: str  # Python and DuckDB read it alike
    parts: tuple[str, ...]  # the name of each group

    def respell(self, text: str, *, dated: bool) -> str:
        """`text` as an ISO timestamp, or as a time when not `dated`. NULL if its shape differs."""
        iso = f"{self._clock()} || {self._zone()}"
        if dated:
            iso = f"{self._date()} || ' ' || {iso}"
        groups = (
            f"regexp_extract(trim({text}), {quote_text(f'^(?:{self.regex})$')}, {list(self.parts)})"
        )
        return f"CASE WHEN {matches(f'trim({text})', self.regex)} THEN {let('p', groups, iso)} END"

    def _part(self, name: str, default: str) -> str:
        return (
            f"coalesce(nullif(p.{name}, ''), '{default}')" if name in self.parts else f"'{default}'"
        )

    def _date(self) -> str:
        year = "'20' || p.short_year" if "short_year" in self.parts else self._part("year", "")
        if "ordinal" in self.parts:
            day = f"TRY_CAST({year} || '-01-01' AS DATE) + TRY_CAST(p.ordinal AS INTEGER) - 1"
            return f"CASE WHEN year({day})::VARCHAR = {year} THEN ({day})::VARCHAR END"
        month = self._part("month", "1")
        if "month_name" in self.parts:
            names = [name[:3] for name in _MONTHS]
            month = f"list_position({names}, lower(p.month_name[:3]))::VARCHAR"
        day = self._part("day", "1")
        return f"{year} || '-' || lpad({month}, 2, '0') || '-' || lpad({day}, 2, '0')"

    def _clock(self) -> str:
        hour = self._part("hour", "0")
        if "half" in self.parts:
            number = f"TRY_CAST({hour} AS INTEGER)"
            hour = (
                f"CASE WHEN p.half = '' THEN {number} WHEN {number} <= 12 "
                f"THEN {number} % 12 + if(lower(p.half) = 'pm', 12, 0) END::VARCHAR"
            )
        clock = (hour, self._part("minute", "0"), self._part("second", "0"))
        padded = " || ':' || ".join(f"lpad({part}, 2, '0')" for part in clock)
        return f"{padded} || '.' || {self._part('fraction', '0')}"

    def _zone(self) -> str:
        if "zone" not in self.parts:
            return "''"
        return r"rtrim(' ' || regexp_replace(p.zone, '^(?:UTC|GMT)([+-])', '\1'))"


@cache
def translate(format: str) -> Pattern | None:
    """None when the format is no pattern, or uses letters that name no day or time of day."""
    tokens = [match[0] for match in _TOKEN.finditer(format)]
    tokens = _as_meant(tokens)
    regex, parts = "", []
    for index, token in enumerate(tokens):
        neighbours = tokens[max(index - 1, 0) : index] + tokens[index + 1 : index + 2]
        piece = _piece(token, packed=any(other[0] in "yMdHhms" for other in neighbours))
        if piece is None:
            return None
        name, shape = piece
        if name and name not in parts:
            parts.append(name)
            shape = f"({shape})"
        elif name:
            shape = f"(?:{shape})"
        regex += shape
    if not {"year", "short_year", "hour"} & set(parts):
        return None
    try:
        re.compile(regex)
    except re.error:  # brackets that do not pair
        return None
    return Pattern(f"(?i){regex}", tuple(parts))


def _as_meant(tokens: list[str]) -> list[str]:
    """People write YYYY-MM-DD and yyyy-mm-dd, which to the JDK mean weeks and minutes."""
    letters = {token[0] for token in tokens}
    meant = {"Y": "y", "u": "y"}
    if not letters & set("MLHhKk"):
        meant["m"] = "M"
    if "d" not in letters and (letters & set("ML") or "m" in letters & set(meant)):
        meant["D"] = "d"
    return [meant[token[0]] * len(token) if token[0] in meant else token for token in tokens]


def _piece(token: str, *, packed: bool) -> tuple[str | None, str] | None:
    letter = token[0]
    if letter == "'":
        return None, re.escape(token[1:-1].replace("''", "'") or "'")
    if not (letter.isascii() and letter.isalpha()):
        return None, {"[": "(?:", "]": ")?", " ": "[ \u202f]+"}.get(token, re.escape(token))
    if letter == "y":
        return ("short_year", r"\d\d") if len(token) == 2 else ("year", r"\d{4}")
    if letter in "ML" and len(token) > 2:
        return "month_name", "|".join(_MONTHS)
    if letter in _DIGITS:  # spreadsheets drop leading zeros, which is harmless between separators
        return _DIGITS[letter], r"\d\d" if packed or letter in "ms" else r"\d\d?"
    return _WORDS.get(letter)
