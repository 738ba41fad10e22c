"""CSV and its dialects.

DuckDB scans a regular file, with nothing left for it to guess. Where it cannot, Python's reader
either writes a regular copy or names the line at fault.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from dmesh_dagster.engines.duckdb import Connection, one_row, scratch_file
from dmesh_dagster.engines.formats.encoding import Text, chunks
from dmesh_dagster.engines.formats.header import HEADER_WITHIN, filled, find_header, title_notes
from dmesh_dagster.engines.formats.rows import MAX_ROW_BYTES, TOO_LONG, Locate, Rows
from dmesh_dagster.engines.options import ReadOptions, setting
from dmesh_dagster.engines.sql import quote_files, quote_text, unless_among
from dmesh_dagster.errors import DmeshError

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = ",;\t|"
MAX_COLUMNS = 10_000
_SPACED = f"The space after each delimiter was left out. To keep it, set {setting('delimiter')}."
_HEAD_BYTES = 2**20
_QUICK_WALK = 20_000  # rows
_ROW_LINES = 20
_ESCAPED = f'If the file writes a quote as \\", set {setting("escape")} to backslash.'


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    head: list[str]  # the lines down to the end of the header
    spaced: bool  # a space follows every delimiter, and is no part of the cell
    escaped: bool  # by backslashes
    notes: tuple[str, ...]


def read_delimited(con: Connection, text: Text, declared: set[str], options: ReadOptions) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES + _HEAD_BYTES))
    layout = _layout(text, declared, options)

    @cache
    def line_count() -> int:
        ends, last = 0, b""
        for last in chunks(text.path, text.file):
            ends += last.count(b"\n")
        return ends + (not last.endswith(b"\n"))

    def locate(position: int, count: Callable[[], int]) -> str:
        if position > _QUICK_WALK and line_count() == len(layout.head) + count():  # a row a line
            return f"{text.file}:{len(layout.head) + position + 1}"
        line, _ = next(islice(_records(text, layout, strict=False), position, None))
        return f"{text.file}:{line}"

    def rows(path: Path, delimiter: str, skip: int) -> Rows:
        names, first_try = layout.names, path == text.path
        scanned = scan(
            con, path, names, text.file, locate, options, delimiter, skip, parallel=first_try
        )
        return replace(scanned, delimiter=layout.delimiter, notes=text.notes + layout.notes)

    def reread() -> Rows:
        try:
            return rows(write_regular(con, _regular_records(text, layout)), ",", 0)
        except DmeshError as error:
            if layout.escaped or not _has_backslash(text, error.line or 1):
                raise
            raise DmeshError(error.cause, fix=_ESCAPED, file=text.file, line=error.line) from None

    # Under a title with quotes or CR, DuckDB's count of the lines to skip could differ from ours.
    odd_title = len(layout.head) > 1 and re.search(r'"|\r', "".join(layout.head))
    if layout.spaced or layout.escaped or odd_title:
        return reread()
    try:
        return replace(rows(text.path, layout.delimiter, len(layout.head)), reread=reread)
    except duckdb.Error:
        return reread()


def write_regular(con: Connection, records: Iterable[Sequence[str]]) -> Path:
    path = scratch_file(con, ".csv")
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(records)
    return path


def scan(
    con: Connection,
    path: Path,
    names: Sequence[str],
    file: str,
    locate: Locate,
    options: ReadOptions,
    delimiter: str = ",",
    skip: int = 0,
    *,
    parallel: bool = False,
) -> Rows:
    """A `parallel` scan can lose its place in long cells whose lines look like rows."""
    columns = [f"c{index}" for index in range(len(names))]
    # With the default `nullstr`, a row may end in surplus empty cells, which hides a shifted one.
    relation = f"""(FROM read_csv(
        {quote_files([path])}, columns = {dict.fromkeys(columns, "VARCHAR")}, skip = {skip},
        delim = {quote_text(delimiter)}, quote = '"', escape = '"', header = false,
        nullstr = chr(10), allow_quoted_nulls = false, strict_mode = true, auto_detect = false,
        compression = 'none', hive_partitioning = false, parallel = {parallel},
        max_line_size = {MAX_ROW_BYTES}, buffer_size = {2 * MAX_ROW_BYTES}
    ) WHERE {" OR ".join(f"{column} <> ''" for column in columns)})"""
    named = {column: name for column, name in zip(columns, names, strict=True) if name.strip()}
    if unnamed := [column for column in columns if column not in named]:
        used = ", ".join(f"bool_or({column} <> '')" for column in unnamed)
        for column, in_use in zip(
            unnamed, one_row(con, f"SELECT {used} FROM {relation}"), strict=True
        ):
            if in_use:
                named[column] = f"column {columns.index(column) + 1}"
    cells = tuple(unless_among(column, column, ("", *options.nulls)) for column in named)
    return Rows(
        file=file,
        path=path,
        relation=relation,
        names=tuple(named.values()),
        cells=cells,
        locate=locate,
    )


def _layout(text: Text, declared: set[str], options: ReadOptions) -> _Layout:
    first = (options.header_line or 1) - 1
    with text.path.open(encoding="utf-8", newline="") as stream:
        skipped = list(islice(stream, first))
        lines = stream.readlines(_HEAD_BYTES)[:HEADER_WITHIN]
    if not any(line.strip() for line in lines):
        if any(line.strip() for line in skipped):
            fix = f"Lower {setting('header_line')}."
            raise DmeshError(f"The file ends before line {first + 1}.", fix=fix, file=text.file)
        raise DmeshError("The file is empty: it has no header.", file=text.file)
    delimiters, escaped = options.delimiter or _DELIMITERS, bool(options.escape)
    if announced := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # Excel's hint
        delimiters, skipped, lines = (
            options.delimiter or announced[1],
            [*skipped, lines[0]],
            lines[1:],
        )

    def attempt(delimiter: str) -> tuple[tuple[int, int, int], _Layout]:
        starts = [_first_record(lines[index:], delimiter, escaped) for index in range(len(lines))]
        records = [cells for cells, _ in starts]
        index, named = find_header(records[:1] if options.header_line else records, declared)
        names, length = starts[index] if starts else ([], 0)
        widths = Counter(len(cells) for cells in records[index:] if cells)
        regular = widths[len(names)] if len(names) > 1 else 0
        spaced = not options.delimiter and _is_spaced(lines[index:], delimiter)
        notes = title_notes([[]] * len(skipped) + records[:index]) + (_SPACED,) * spaced
        head = skipped + lines[: index + length]
        return (named, regular, len(names)), _Layout(delimiter, names, head, spaced, escaped, notes)

    layout = max(map(attempt, delimiters), key=lambda attempt: attempt[0])[1]
    if not 0 < len(layout.names) <= MAX_COLUMNS:
        raise DmeshError(
            f"The header has {len(layout.names):,} columns, and must have 1 to {MAX_COLUMNS:,}.",
            file=text.file,
            line=len(layout.head),
        )
    return layout


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    """A quote may follow the delimiter at once, as some writers put no space before one."""
    bare = re.sub(rf'{re.escape(delimiter)}?"[^"]*"', "x", "".join(lines))
    return f"{delimiter} " in bare and not re.search(rf"{re.escape(delimiter)}[^ \r\n]", bare)


def _reader(
    lines: Iterable[str], delimiter: str, *, escaped: bool, spaced: bool, strict: bool = False
) -> "Reader":
    if escaped:
        # Python drops a backslash before any character, which would damage \N and C:\tmp.
        literal = re.compile(rf'(\\[\\"\r\n{re.escape(delimiter)}])|(\\)')
        lines = (literal.sub(r"\1\2\2", line) for line in lines)
    escape = "\\" if escaped else None
    return csv.reader(
        lines, delimiter=delimiter, escapechar=escape, skipinitialspace=spaced, strict=strict
    )


def _has_backslash(text: Text, line: int) -> bool:
    """Whether a backslash stands before a quote in the row that starts on this line, or near it."""
    with text.path.open(encoding="utf-8", newline="") as stream:
        return any('\\"' in each for each in islice(stream, line - 1, line + _ROW_LINES))


def _first_record(lines: list[str], delimiter: str, escaped: bool) -> tuple[list[str], int]:
    """The record that starts on the first line, and its lines. A title may hold a stray quote."""
    reader = _reader(lines, delimiter, escaped=escaped, spaced=delimiter != " ")
    return next(reader), reader.line_num


def _records(text: Text, layout: _Layout, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line that it starts on."""
    above = len(layout.head)
    with text.path.open(encoding="utf-8", newline="") as stream:
        lines, escaped, spaced = islice(stream, above, None), layout.escaped, layout.spaced
        reader = _reader(lines, layout.delimiter, escaped=escaped, spaced=spaced, strict=strict)
        line = above + 1
        try:
            for cells in reader:
                blank = len(cells) == 1 < len(layout.names) and not cells[0].strip(" \t\x1a")
                if any(cells) and not blank:
                    yield line, cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            fault, fix = _syntax_fault(str(error))
            cause = f"The row on line {line} {fault}"
            raise DmeshError(cause, fix=fix, file=text.file, line=line) from None


def _syntax_fault(error: str) -> tuple[str, str]:
    if "limit" in error:
        return TOO_LONG, "Check it for a quote that never closes."
    if "end of data" in error:
        return "opens a quote that never closes.", "The file may be cut off."
    return "has text after a closing quote.", 'Write a quote inside a cell as "".'


def _regular_records(text: Text, layout: _Layout) -> Iterator[list[str]]:
    width = len(layout.names)
    named = max((i + 1 for i, name in enumerate(layout.names) if name.strip()), default=width)
    # A delimiter that ends every row adds no cell. One that ends just some may be a shifted row.
    surplus: tuple[int, list[str]] | None = None
    for count, (line, cells) in enumerate(_records(text, layout, strict=True)):
        if count == 0 and len(cells) > width and not filled(cells[width:]):
            surplus = line, cells
        if surplus and (len(cells) != len(surplus[1]) or filled(cells[width:])):
            raise _ragged(text, layout, *surplus)
        if not surplus and not named <= len(cells) <= width:
            raise _ragged(text, layout, line, cells)
        if sum(map(len, cells)) > MAX_ROW_BYTES // 4 and _size(cells) > MAX_ROW_BYTES:
            raise DmeshError(f"The row on line {line} {TOO_LONG}", file=text.file, line=line)
        yield cells[:width] + [""] * (width - len(cells))


def _size(cells: list[str]) -> int:
    return sum(len(cell.encode()) + cell.count('"') + 3 for cell in cells)


def _ragged(text: Text, layout: _Layout, line: int, cells: list[str]) -> DmeshError:
    if len(cells) > len(layout.names):
        fix = f"Quote a cell that holds {layout.delimiter!r}, or set {setting('delimiter')}."
    else:
        fix = "The row may be cut off, or be a note that does not belong in the table."
    return DmeshError(
        f"The row on line {line} has {len(cells)} cell{'s' * (len(cells) != 1)}, "
        f"and the header has {len(layout.names)}.",
        fix=fix,
        file=text.file,
        line=line,
    )
