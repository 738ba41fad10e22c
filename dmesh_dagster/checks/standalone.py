"""Checking files against a contract, with no mesh: which file is which table, and the verdicts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from dmesh_dagster.checks.batch_rules import as_target
from dmesh_dagster.checks.own_source import own_source
from dmesh_dagster.checks.report import Report
from dmesh_dagster.checks.rulebook import write_rulebook
from dmesh_dagster.checks.sql_backend import judge_batch
from dmesh_dagster.contracts.findings import Unenforced
from dmesh_dagster.contracts.model import Contract, Server, Table
from dmesh_dagster.contracts.relationships import find_table
from dmesh_dagster.contracts.suggest import fold, hint
from dmesh_dagster.engines.duckdb import Connection
from dmesh_dagster.engines.files import DataFile, find_files, read_found
from dmesh_dagster.engines.options import ReadOptions
from dmesh_dagster.errors import DmeshError

Files = Mapping[str, Sequence[DataFile]]  # by table name
_TABLE_IN_PATH = re.compile(r"\$?\{(?:object|table|model)\}")


def choose_table(contract: Contract, name: str | None) -> Table:
    names = [table.name for table in contract.tables]
    if not names:
        fix = "Add one under `schema`."
        raise DmeshError("The contract describes no table.", fix=fix, file=contract.place.file)
    if name is None and len(names) > 1:
        raise DmeshError(f"The contract has several tables: {', '.join(names)}.", fix="Name one.")
    table = contract.tables[0] if name is None else find_table(contract.tables, name)
    if table is None:
        raise DmeshError(f"The contract has no table {name!r}.", fix=hint(str(name), names))
    return table


def default_files(contract: Contract, only: str | None) -> Files:
    """Those of its local server, or else those that its mesh loads."""
    for server in contract.servers:
        if server.type == "local" and server.path:
            return server_files(contract, server, only)
    tables = contract.tables if only is None else [choose_table(contract, only)]
    if files := {t.name: own.files for t in tables if (own := own_source(contract, t.name))}:
        return files
    raise DmeshError(
        "No data was given, and the contract has no server of type local with a path.",
        fix="Name the files: dmesh check CONTRACT DATA",
        file=contract.place.file,
    )


def server_files(contract: Contract, server: Server, only: str | None) -> Files:
    """Its path is relative to the contract, and may hold `{object}` for a table's name."""
    path, folder = server.path or "", contract.place.file.parent
    if not _TABLE_IN_PATH.search(path):
        files = find_files([path], folder)
        if only is None or len(files) == 1:
            return assign_files(contract, files, only)
        name = choose_table(contract, only).name
        own = [file for file in files if _table_of(contract, file.path) == name]
        return {name: own or files}
    tables = contract.tables if only is None else [choose_table(contract, only)]
    return {
        table.name: find_files(
            [(table.physical_name or table.name).join(_TABLE_IN_PATH.split(path))], folder
        )
        for table in tables
    }


def given_files(contract: Contract, data: Sequence[str], only: str | None) -> Files:
    """Each of `data` is a file, a folder or a glob, and may start with `TABLE=`."""
    named: dict[str, list[DataFile]] = {}
    for each in data:
        name, separator, path = each.partition("=")
        table = separator and not Path(each).exists() and find_table(contract.tables, name)
        files = find_files([path if table else each])
        for owner, own in assign_files(contract, files, table.name if table else only).items():
            named[owner] = list(dict.fromkeys([*named.get(owner, []), *own]))
    return named


def assign_files(contract: Contract, files: Sequence[DataFile], only: str | None) -> Files:
    if only is not None or len(contract.tables) < 2:
        return {choose_table(contract, only).name: files}
    assigned: dict[str, list[DataFile]] = {}
    for file in files:
        if (name := _table_of(contract, file.path)) is None:
            names = ", ".join(table.name for table in contract.tables)
            raise DmeshError(
                f"The contract has several tables ({names}), and the file is named after none.",
                fix="Say which it holds: TABLE=FILE, or --table TABLE.",
                file=file.name,
            )
        assigned.setdefault(name, []).append(file)
    return assigned


def _table_of(contract: Contract, path: Path) -> str | None:
    """The table that a file is named after, as in orders.csv, orders_2026.csv or orders/a.csv."""
    names = {
        fold(name): table.name
        for table in contract.tables
        for name in (table.physical_name, table.name)
        if name
    }
    stem = path.name.partition(".")[0]
    candidates = (stem, re.sub(r"[\W_]+\d.*", "", stem), path.parent.name)
    return next((names[fold(each)] for each in candidates if fold(each) in names), None)


def check_files(
    con: Connection,
    contract: Contract,
    files: Files,
    options: ReadOptions,
    *,
    now: datetime,
    bad_rows: Mapping[str, Path] = {},
) -> dict[str, Report]:
    """A report for each table that has files. Their relationships and SQL rules see each other."""
    tables = [table for table in contract.tables if table.name in files]
    lazy = len(tables) == 1  # a table that others look at must be settled first
    batches = {}
    for table in tables:
        own, found = own_source(contract, table.name), files[table.name]
        reading = own.complete(options, found) if own else options
        batches[table.name] = read_found(con, found, table, reading, lazy=lazy)
    at_hand = {table.name: as_target(batches[table.name], table) for table in tables}

    def judge(table: Table) -> Report:
        targets = {
            position: at_hand[link.target_table]
            for position, link in enumerate(table.relationships)
            if link.target_file is None and link.target_table in at_hand.keys() - {table.name}
        }
        # The rules of the table's pandera schema, without the second that importing it takes.
        rulebook = write_rulebook(contract, table, targets, now)
        others = [target for name, target in at_hand.items() if name != table.name]
        batch, saved = batches[table.name], bad_rows.get(table.name)
        return judge_batch(con, table, batch, rulebook, now=now, others=others, bad_rows=saved)

    return {table.name: judge(table) for table in tables}


def report_absent_tables(contract: Contract, reports: Mapping[str, Report]) -> dict[str, Report]:
    """Adds, to the first report, that the other tables went unchecked."""
    absent = tuple(
        Unenforced(table.place, f"No data was given for the table {table.name}.")
        for table in contract.tables
        if table.name not in reports
    )
    name, first = next(iter(reports.items()))
    return {**reports, name: replace(first, unenforced=first.unenforced + absent)}


def combine(reports: Sequence[Report]) -> Report:
    return Report(
        rows=sum(report.rows for report in reports),
        violations=tuple(each for report in reports for each in report.violations),
        unenforced=tuple(dict.fromkeys(each for report in reports for each in report.unenforced)),
        notes=tuple(dict.fromkeys(each for report in reports for each in report.notes)),
    )
