"""The most frequent of a rule's offending values, in SQL that DuckDB and Trino both run."""

from collections.abc import Callable
from typing import Any

from dmesh_dagster.checks.report import ValueCount
from dmesh_dagster.checks.verdict import TOP_VALUES, VALUE_LENGTH, Tally


def tally(count: int, offenders: str, fetch: Callable[[str], list[tuple[Any, ...]]]) -> Tally:
    """`offenders` is a query of `pos` and `text`, over `count` different rows."""
    if count == 0:
        return Tally(0)
    top = fetch(
        f"SELECT substr(text, 1, {VALUE_LENGTH}), times, count(*) OVER (), min(pos) OVER () FROM"
        f" (SELECT text, count(*) AS times, min(pos) AS pos FROM ({offenders}) GROUP BY text)"
        f" ORDER BY times DESC, pos, text LIMIT {TOP_VALUES}"
    )
    *_, distinct, first = top[0]
    return Tally(count, first, tuple(ValueCount(*row[:2]) for row in top), distinct)
