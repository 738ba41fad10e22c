"""A report in words: the same lines in the terminal, in Dagster and in an alert."""

from dmesh_dagster.checks.report import Report, Violation
from dmesh_dagster.contracts.findings import Severity


def describe(report: Report) -> list[str]:
    """Errors first, then warnings, then what was not enforced, then notes. Plain text."""
    ordered = sorted(report.violations, key=lambda each: each.severity is not Severity.ERROR)
    lines = [describe_violation(violation) for violation in ordered]
    lines += [
        f"not enforced: {each.place.path}: {each.reason}  {each.place}"
        for each in report.unenforced
    ]
    lines += [f"note: {note}" for note in report.notes]
    return [printable(line) for line in lines]


def describe_violation(violation: Violation) -> str:
    label = "" if violation.severity is Severity.ERROR else "warning: "
    first = f" First at {violation.first}." if violation.first else ""
    place = f"  {violation.place}" if violation.place else ""
    subject = violation.column or violation.table
    return printable(f"{label}{subject}: {violation.message}{first}{place}")


def printable(text: str) -> str:
    """Spells out line breaks, terminal escapes and invisible characters."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
