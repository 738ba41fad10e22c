"""Personal values in the wrong column, as when a row's cells are swapped or shifted."""

import re

from dmesh_dagster.checks.report import ValueCount
from dmesh_dagster.contracts.model import Table

_CONTACT = re.compile(r"[^@\s]@[^@\s]+\.[^\W\d]{2}|^\s*\+\d[\d ()./-]{7,}$")  # an email or a phone


def without_strays(table: Table, values: tuple[ValueCount, ...]) -> tuple[ValueCount, ...]:
    """Leaves out what looks as if it came from one of the table's sensitive columns."""
    if not any(column.sensitive for column in table.columns):
        return values
    return tuple(each for each in values if not _CONTACT.search(each.value or ""))
