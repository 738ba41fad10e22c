"""How one attempt to publish a product ended."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from dmesh_dagster.checks.report import Report


class Result(StrEnum):
    PUBLISHED = "published"
    REFUSED = "refused"  # the batch broke the contract
    FAILED = "failed"  # there was no batch to judge, or it could not be committed
    SKIPPED = "skipped"  # held back by an input


@dataclass(frozen=True, kw_only=True)
class Outcome:
    table: str
    result: Result
    report: Report | None = None
    error: str | None = None  # why it failed or was skipped; safe to show
    snapshot_id: int | None = None
    rows: int | None = None  # in the table after the commit
    refused_rows: Path | None = None
