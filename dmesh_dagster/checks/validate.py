"""Runs a table's pandera schema: on a batch with the SQL backend, on a DataFrame with pandera's."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from pandera.errors import SchemaErrorReason, SchemaErrors, SchemaWarning

from dmesh_dagster.checks.batch_rules import judge_batch_rules
from dmesh_dagster.checks.frames import check_frame, frame_run
from dmesh_dagster.checks.parts import with_named_fields
from dmesh_dagster.checks.report import Report, Violation
from dmesh_dagster.checks.rules import RowRule, Rule, Target
from dmesh_dagster.checks.scan import Scan
from dmesh_dagster.checks.schema import ContractSchema, build_schema
from dmesh_dagster.checks.scratch import scratch_folder
from dmesh_dagster.checks.verdict import judge_columns, judge_rows, refusing, violation
from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.contracts.model import Contract, Table
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.columns import match_columns, undeclared
from dmesh_dagster.engines.duckdb import UNSCANNABLE, Connection, explained

if TYPE_CHECKING:
    from dmesh_dagster.engines.trino.cluster import Cluster


def validate_batch(
    con: "Connection | Cluster",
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
    rules = list(schema.rules())
    if isinstance(con, Connection):
        with explained(f"Cannot check {table.name}"):
            batch, rows, found = _judge_rows(con, table, batch, rules, bad_rows)
            found |= judge_batch_rules(con, table, batch, rules, rows=rows, now=now, others=others)
    else:
        from dmesh_dagster.checks.trino.backend import judge_in_cluster

        assert not (freshness or others), "these are for `check`, which runs in DuckDB"
        rows, found = judge_in_cluster(con, table, batch, rules, now, bad_rows)
    columns = judge_columns(table, batch.fields, batch.undeclared)
    return _report(schema, rows, found, columns, batch.notes)


def _judge_rows(
    con: Connection, table: Table, batch: Batch, rules: Sequence[Rule], bad_rows: Path | None
) -> tuple[Batch, int, dict[Rule, Violation]]:
    """Gives the reading that was judged, since a hopeful one may have to be settled."""
    named = with_named_fields(batch)
    own = [rule for rule in rules if isinstance(rule, RowRule) and rule.applies_to(batch)]
    try:
        with scratch_folder(con) as folder, closing(Scan(con, named, own, folder)) as scan:
            if not (batch.settle and any(rule.name == "type" for rule in scan.marked())):
                broken = scan.broken()
                if bad_rows and (blocking := refusing(broken)):
                    scan.save_bad_rows(blocking, bad_rows)
                judge = partial(judge_rows, table, batch=batch, rows=scan.rows)
                return batch, scan.rows, {rule: judge(rule, each) for rule, each in broken.items()}
    except UNSCANNABLE:
        if batch.settle is None:
            raise
    assert batch.settle is not None
    return _judge_rows(con, table, batch.settle(), rules, bad_rows)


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
