"""The verdict on a batch. It holds no sensitive value, so it can be shown and stored."""

from dataclasses import dataclass

from dmesh_dagster.contracts.findings import Place, Severity, Unenforced


@dataclass(frozen=True)
class ValueCount:
    value: str | None
    count: int


@dataclass(frozen=True, kw_only=True)
class Violation:
    table: str
    column: str | None  # a path such as address.zip for nested data; None for the whole table
    rule: str
    severity: Severity
    count: int | None
    message: str
    check: str  # the group that it belongs to: one a column, and one a table-level rule
    values: tuple[ValueCount, ...] = ()  # the most frequent first
    place: Place | None = None  # of the rule in the contract
    first: str | None = None  # of the first offending row in the data


@dataclass(frozen=True, kw_only=True)
class Report:
    rows: int
    violations: tuple[Violation, ...] = ()
    unenforced: tuple[Unenforced, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(violation.severity is not Severity.ERROR for violation in self.violations)
