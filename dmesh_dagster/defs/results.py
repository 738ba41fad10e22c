"""A contract's rules as asset checks, and a report as their results."""

import dagster as dg

from dmesh_dagster.checks.groups import TABLE_GROUP, check_groups
from dmesh_dagster.checks.render import describe_violations
from dmesh_dagster.checks.report import Report, Violation
from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.contracts.model import Contract, Table
from dmesh_dagster.defs.contracts import table_of
from dmesh_dagster.defs.names import as_text
from dmesh_dagster.phrases import count_of, printable


def check_specs(key: dg.AssetKey, contract: Contract, table: Table) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(
            group.name, asset=key, description=as_text(group.description), blocking=group.blocking
        )
        for group in check_groups(contract, table)
    ]


def check_results(
    key: dg.AssetKey, contract: Contract, table: Table, report: Report
) -> list[dg.AssetCheckResult]:
    found: dict[str, list[Violation]] = {each.name: [] for each in check_groups(contract, table)}
    for violation in report.violations:
        found.get(violation.check, found[TABLE_GROUP]).append(violation)
    return [_result(key, name, violations, report) for name, violations in found.items()]


def selected(
    context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext,
    results: list[dg.AssetCheckResult],
) -> list[dg.AssetCheckResult]:
    """Dagster rejects the result of a check that the run left out."""
    names = {key.name for key in context.selected_asset_check_keys}
    return [result for result in results if result.check_name in names]


def _result(
    key: dg.AssetKey, name: str, violations: list[Violation], report: Report
) -> dg.AssetCheckResult:
    # What could not be checked is never a pass, so it turns the table's own check yellow.
    unenforced = report.unenforced if name == TABLE_GROUP else ()
    lines = describe_violations(violations)
    lines += [printable(f"Not enforced: {each.reason}  {each.place}") for each in unenforced]
    blocks = any(violation.severity is Severity.ERROR for violation in violations)
    return dg.AssetCheckResult(
        asset_key=key,
        check_name=name,
        passed=not lines,
        severity=dg.AssetCheckSeverity.WARN
        if lines and not blocks
        else dg.AssetCheckSeverity.ERROR,
        description=as_text("\n\n".join(lines)) or f"Kept, in {count_of(report.rows, 'row')}.",
        metadata={
            **table_of("broken rules", [_rule_row(each) for each in violations]),
            **table_of("offending values", [row for each in violations for row in _values(each)]),
            "rows checked": report.rows,
        },
    )


def _rule_row(violation: Violation) -> dict[str, str | int]:
    return {
        "rule": violation.rule,
        "severity": violation.severity.value,
        "count": "" if violation.count is None else violation.count,
        "contract": str(violation.place or ""),
    }


def _values(violation: Violation) -> list[dict[str, str | int]]:
    return [
        {
            "rule": violation.rule,
            "value": "(null)" if each.value is None else printable(each.value),
            "rows": each.count,
        }
        for each in violation.values
    ]
