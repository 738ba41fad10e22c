"""Workbooks. A sheet's cells are spelled plainly, and then read as any text is."""

import zipfile
from datetime import timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from dmesh_dagster.engines.duckdb import Connection
from dmesh_dagster.engines.formats.delimited import scan, write_regular
from dmesh_dagster.engines.formats.header import HEADER_WITHIN, find_header
from dmesh_dagster.engines.formats.rows import Rows
from dmesh_dagster.engines.options import ReadOptions, setting
from dmesh_dagster.errors import DmeshError


def read_excel(
    con: Connection, path: Path, file: str, declared: set[str], options: ReadOptions
) -> Rows:
    try:
        with path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        name = options.sheet or _only_sheet(book, file, declared)
        if name not in book.sheet_names:
            raise DmeshError(
                f"There is no sheet called {name!r}.",
                fix=f"It has {_listed(book.sheet_names)}.",
                file=file,
            )
        grid = _grid(book, name)
    except (CalamineError, zipfile.BadZipFile):
        raise DmeshError(
            "The workbook is damaged or has a password, or this archive is no workbook.", file=file
        ) from None
    header = options.header_line or find_header(grid[:HEADER_WITHIN], declared)[0] + 1
    if header > len(grid):
        raise DmeshError(f"The sheet {name!r} is empty: it has no header.", file=file)
    numbers = [number for number, row in enumerate(grid, 1) if number > header and any(row)]
    regular = write_regular(con, (grid[number - 1] for number in numbers))

    def locate(position: int, count: object) -> str:
        return f"{file}, sheet {name}, row {numbers[position]}"

    return scan(con, regular, grid[header - 1], file, locate, options)


def _only_sheet(book: CalamineWorkbook, file: str, declared: set[str]) -> str:
    """The sheet that has the table. Choosing between two would drop the rows of one."""
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if len(visible) < 2:
        return (visible or book.sheet_names)[0]
    heads = {name: _grid(book, name, HEADER_WITHIN) for name in visible}
    scores = {name: (find_header(head, declared)[1], bool(head)) for name, head in heads.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise DmeshError(
            f"The table could be on the sheets {_listed(best)}.",
            fix=f"Set {setting('sheet')}.",
            file=file,
        )
    return best[0]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _grid(book: CalamineWorkbook, name: str, rows: int | None = None) -> list[list[str]]:
    cells = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=rows)
    return [[_spelled(cell) for cell in row] for row in cells]


def _spelled(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**53:
            return str(int(cell))
        # A formula's 0.30000000000000004 is 0.3 on the screen, and in the sheet's own CSV.
        return f"{cell:.15g}" if float(f"{cell:.15g}") == float(f"{cell:.12g}") else repr(cell)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell)
