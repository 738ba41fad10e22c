"""SQL rules. They run in a process of their own, on a copy of the columns that they read."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from dmesh_dagster.checks import sandbox
from dmesh_dagster.checks.query_text import Query, read_query
from dmesh_dagster.checks.report import Violation
from dmesh_dagster.checks.rules import QueryRule, Rule, Target
from dmesh_dagster.checks.scratch import scratch_folder
from dmesh_dagster.checks.verdict import quoted, unmet, violation
from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.contracts.model import Table
from dmesh_dagster.engines.duckdb import Connection
from dmesh_dagster.engines.sql import quote_name, quote_text
from dmesh_dagster.errors import DmeshError

TIME_LIMIT = 60.0  # seconds, for each query
Answer = Mapping[str, Any]  # as `sandbox` prints it


def judge_queries(
    con: Connection,
    rules: Sequence[QueryRule],
    tables: Sequence[Target],
    now: datetime,
) -> dict[Rule, Violation]:
    """The rules belong to the first of the tables, and may read the others by name."""
    table, queries, found = tables[0].table, {}, dict[QueryRule, Violation | None]()
    for rule in rules:
        try:
            queries[rule] = read_query(con, rule, table)
        except DmeshError as error:
            found[rule] = _could_not_run(table, rule, error.cause)
    if queries:
        with scratch_folder(con) as folder:
            views = dict(_copy_tables(con, tables, [*queries.values()], folder))
            answers = _ask(con, views, [query.sql for query in queries.values()], now, folder)
        for (rule, query), answer in zip(queries.items(), answers, strict=True):
            columns = (column for each in tables for column in each.table.columns)
            sensitive = any(column.sensitive and query.reads(column) for column in columns)
            found[rule] = _judge(table, rule, query, answer, sensitive=sensitive)
    return {rule: each for rule, each in found.items() if each}


def _copy_tables(
    con: Connection, tables: Sequence[Target], queries: Sequence[Query], folder: Path
) -> Iterator[tuple[str, str]]:
    """Each name by which a query reads a table, and the file that holds its copy."""
    words = {word for query in queries for word in query.names}
    for index, target in reversed([*enumerate(tables)]):  # so that the first keeps a shared name
        names = {target.table.name, target.table.physical_name or target.table.name}
        if words.isdisjoint(name.casefold() for name in names):
            continue
        columns = [
            quote_name(column.name)
            for column in target.table.columns
            if any(query.reads(column) for query in queries)
        ]
        file = str(folder / f"table{index}.parquet")
        con.execute(
            f"COPY (SELECT {', '.join(columns) or 'true AS _present'} FROM {target.relation})"
            f" TO {quote_text(file)} (FORMAT parquet)"
        )
        yield from ((name, file) for name in names)


def _ask(
    con: Connection, views: Mapping[str, str], queries: list[str], now: datetime, folder: Path
) -> list[Answer]:
    [(memory_limit,)] = con.sql("SELECT current_setting('memory_limit')").fetchall()
    job = {"views": views, "seconds": TIME_LIMIT, "memory": memory_limit, "now": now.isoformat()}
    answers: list[Answer] = []
    while waiting := queries[len(answers) :]:  # a query that is stopped takes the process with it
        done = subprocess.run(
            [sys.executable, "-P", "-m", sandbox.__name__],
            input=json.dumps(job | {"queries": waiting, "folder": str(folder)}).encode(),
            capture_output=True,
            check=False,
        )
        given = [json.loads(line) for line in done.stdout.splitlines()]
        answers += given
        if len(given) < len(waiting):
            late = f"it ran past the limit of {TIME_LIMIT:g} s"
            crashed = f"it crashed the engine (exit {done.returncode})"
            answers.append({"failure": late if done.returncode == sandbox.TIMED_OUT else crashed})
    return answers


def _judge(
    table: Table, rule: QueryRule, query: Query, answer: Answer, *, sensitive: bool
) -> Violation | None:
    if "failure" in answer:
        detail = answer.get("detail")
        hidden = not detail or (sensitive and answer["may_quote_data"])
        return _could_not_run(table, rule, answer["failure"] + ("" if hidden else f": {detail}"))
    text = answer["text"]
    wants_text = any(isinstance(each.value, str) for each in rule.thresholds)
    measure = text if wants_text or answer["number"] is None else Decimal(answer["number"])
    required = unmet(rule, measure)
    if required is None:
        return None
    if sensitive and not query.is_count:
        message = f"{_title(rule)} gave a result from a sensitive column (not shown); {required}."
        return violation(table, rule, message)
    shown = quoted(text) if isinstance(measure, str) else text
    count = int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None
    return violation(table, rule, f"{_title(rule)} gave {shown}; {required}.", count=count)


def _could_not_run(table: Table, rule: QueryRule, cause: str) -> Violation:
    message = f"{_title(rule)} could not be checked: {cause.rstrip('.')}."
    return violation(table, rule, message, severity=Severity.ERROR)


def _title(rule: QueryRule) -> str:
    return f"The SQL rule {quoted(rule.title or ' '.join(rule.query.split()))}"
