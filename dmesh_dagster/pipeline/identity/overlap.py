"""Whether two columns that look like one thing also hold the same values."""

from dataclasses import dataclass

from dmesh_dagster.engines.duckdb import explained, one_row
from dmesh_dagster.governance.conflicts import Conflict
from dmesh_dagster.pipeline.identity.coverage import published_column
from dmesh_dagster.pipeline.workspace import Workspace


@dataclass(frozen=True)
class Overlap:
    """Counts of distinct values."""

    subject: int
    other: int
    shared: int

    def __str__(self) -> str:
        smaller = min(self.subject, self.other)
        if smaller == 0:
            return "one of them holds no values"
        share = f"{100 * self.shared // smaller}% of the smaller set"
        return f"of {self.subject:,} and {self.other:,} values they share {self.shared:,}, {share}"


def value_overlap(ws: Workspace, conflict: Conflict) -> Overlap | None:
    """None unless both columns are published."""
    subject, other = (
        published_column(ws, side.product.key, side.column.name)
        for side in (conflict.subject, conflict.other)
    )
    if not (subject and other):
        return None
    ours, theirs = (
        f"(SELECT DISTINCT {each.text} AS value FROM {each.rows})" for each in (subject, other)
    )
    query = (
        "SELECT count(ours.value), count(theirs.value), count(ours.value || theirs.value)"
        f" FROM {ours} ours FULL JOIN {theirs} theirs ON ours.value = theirs.value"
    )
    with (
        ws.connect(tables=()) as con,
        explained(f"Cannot compare {subject.name} with {other.name}"),
    ):
        return Overlap(*one_row(con, query))
