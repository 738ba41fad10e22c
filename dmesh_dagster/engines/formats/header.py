"""Finding the header of a table below its title rows."""

from collections import Counter
from collections.abc import Sequence

from dmesh_dagster.engines.columns import fold

HEADER_WITHIN = 100  # lines


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: Sequence[Sequence[str]], declared: set[str]) -> tuple[int, int]:
    """The index of the header, and how many declared columns it names."""
    widths = Counter(len(row) for row in rows if filled(row))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    named = [len(declared.intersection(map(fold, row))) for row in rows]
    if any(named):
        best = max(range(len(rows)), key=lambda i: (named[i], len(rows[i]) == width, -i))
        return best, named[best]
    used = max(map(filled, rows), default=0)
    untitled = (i for i, row in enumerate(rows) if not _is_title(row, width, used))
    return next(untitled, 0), 0


def _is_title(row: Sequence[str], width: int, used: int) -> bool:
    """With no names to go by: a title, or a label and its value, leaves the row's end empty."""
    if not filled(row):
        return True
    open_ended = len(row) < width or not row[-1].strip()
    return width > 1 and open_ended and filled(row) < min(3, used)
