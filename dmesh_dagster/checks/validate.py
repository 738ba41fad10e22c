"""Runs a table's pandera schema: on a batch with the SQL backend, on a DataFrame with pandera's."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
from pandera.errors import SchemaErrorReason, SchemaErrors, SchemaWarning

from dmesh_dagster.checks.bad_rows import save_bad_rows
from dmesh_dagster.checks.batch_rules import judge_batch_rules
from dmesh_dagster.checks.frames import check_frame, frame_run
from dmesh_dagster.checks.parts import with_named_fields
from dmesh_dagster.checks.report import Report, Violation
from dmesh_dagster.checks.rules import RowRule, Rule, Target
from dmesh_dagster.checks.scan import Scan
from dmesh_dagster.checks.schema import ContractSchema, build_schema
from dmesh_dagster.checks.scratch import scratch_folder
from dmesh_dagster.checks.verdict import judge_columns, judge_rows, violation
from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.contracts.model import Contract, Table
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.columns import match_columns, undeclared
from dmesh_dagster.engines.duckdb import Connection, explained


def validate_batch(
    con: Connection,
    contract: Contract,
    table: Table,
    batch: Batch,
    *,
    now: datetime,
    targets: Mapping[int, Target] = {},
    others: Sequence[Target] = (),
    freshness: bool = False,
    bad_rows: Path | None = None,
) -> Report:
    """Raises DmeshError when the data cannot be read.

    `targets` go by the position of their relationship. SQL rules may read `others` by name.
    `bad_rows` is written only if rows break a blocking rule.
    """
    schema = build_schema(contract, table, now=now, targets=targets, freshness=freshness)
    run = partial(_scan, con, schema, table, now=now, others=others, bad_rows=bad_rows)
    with explained(f"Cannot check {table.name}"):
        try:
            return run(batch)
        except (_Misfit, duckdb.InvalidInputException):
            if batch.settle is None:
                raise
        return run(batch.settle())


class _Misfit(Exception):
    """A hopeful reading of a text file found a value that another spelling may explain."""


def _scan(
    con: Connection,
    schema: ContractSchema,
    table: Table,
    batch: Batch,
    *,
    now: datetime,
    others: Sequence[Target],
    bad_rows: Path | None,
) -> Report:
    batch, rules = with_named_fields(batch), list(schema.rules())
    row_rules = [rule for rule in rules if isinstance(rule, RowRule) and rule.applies_to(batch)]
    found: dict[Rule, Violation] = {}
    with scratch_folder(con) as folder, closing(Scan(con, batch, row_rules, folder)) as scan:
        if batch.settle and any(rule.name == "type" for rule in scan.marked()):
            raise _Misfit
        refusing = {}
        for index, tally in scan.broken().items():
            rule = row_rules[index]
            found[rule] = judge_rows(table, rule, tally, batch, scan.rows)
            if tally.count and rule.severity is Severity.ERROR:
                refusing[index] = rule
        if bad_rows and refusing:
            save_bad_rows(con, batch, refusing, bad_rows)
    found |= judge_batch_rules(con, table, batch, rules, rows=scan.rows, now=now, others=others)
    columns = judge_columns(table, batch.fields, batch.undeclared)
    return _report(schema, scan.rows, found, columns, batch.notes)


def validate_frame(
    contract: Contract, table: Table, frame: pd.DataFrame, *, now: datetime, freshness: bool = False
) -> Report:
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(level=levels)
    names = [str(name) for name in frame.columns]
    matched = match_columns(names, table)
    frame = frame.iloc[:, list(matched.values())].set_axis(list(matched), axis="columns")
    schema = build_schema(contract, table, now=now, freshness=freshness)
    with frame_run() as run, warnings.catch_warnings(action="ignore", category=SchemaWarning):
        try:
            schema.validate(frame, lazy=True)
        except SchemaErrors as errors:
            # Our checks have recorded their violations, unless they crashed.
            for error in errors.schema_errors:
                if error.reason_code is SchemaErrorReason.CHECK_ERROR:
                    rule = error.check.statistics["rule"]
                    message = f"The rule {rule.name} could not be checked: it crashed."
                    run.violations[rule] = violation(table, rule, message, severity=Severity.ERROR)
        for name in matched:
            if required := schema.columns[name].metadata["required"]:
                check_frame(required, table, now, frame[name])
    columns = judge_columns(table, matched, undeclared(names, matched))
    return _report(schema, len(frame), run.violations, columns)


def _report(
    schema: ContractSchema,
    rows: int,
    found: Mapping[Rule, Violation],
    columns: Sequence[Violation],
    notes: tuple[str, ...] = (),
) -> Report:
    violations = (*columns, *(found[rule] for rule in schema.rules() if rule in found))
    return Report(rows=rows, violations=violations, unenforced=schema.unenforced, notes=notes)
