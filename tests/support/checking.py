"""Small contracts written inline, and their verdict on rows."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from dmesh_dagster.checks.validate import validate_batch, validate_frame
from dmesh_dagster.contracts.loader import parse
from dmesh_dagster.engines.duckdb import connect
from dmesh_dagster.engines.typed import from_frame

NOW = datetime(2026, 3, 2, 9, tzinfo=UTC)
HEAD = "apiVersion: v3.2.0\nkind: DataContract\nid: case\nversion: 1.0.0\nstatus: active\n"
_con = connect()


def contract_text(properties, table="", top=""):
    """`properties` and `table` are YAML in flow style; the table is `t`."""
    extra = f", {table}" if table else ""
    return f"{HEAD}schema:\n  - {{name: t, properties: [{properties}]{extra}}}\n{top}\n"


def load(text):
    loaded = parse(text if isinstance(text, str) else json.dumps(text), Path("case.odcs.yaml"))
    assert loaded.contract, loaded.findings
    return loaded.contract


def frame_of(**columns):
    return pd.DataFrame({name: pd.Series(cells, dtype=object) for name, cells in columns.items()})


def by_sql(contract, frame, **options):
    table = contract.tables[0]
    return validate_batch(_con, contract, table, from_frame(_con, frame, table), now=NOW, **options)


def by_both(contract, frame, **options):
    """The report, once both backends have given the same one."""
    report = by_sql(contract, frame, **options)
    assert validate_frame(contract, contract.tables[0], frame, now=NOW, **options) == report
    return report


def found(report):
    return [(each.column, each.rule, each.count) for each in report.violations]
