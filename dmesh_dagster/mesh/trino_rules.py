"""Which of a table's rules Trino cannot run, and its SQL rules as Trino spells them."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from dmesh_dagster.contracts.findings import Place
from dmesh_dagster.contracts.model import Column, Kind, Limit, Metric, QualityRule, Table
from dmesh_dagster.contracts.placeholders import fill_placeholders
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.dialects import translate

BATCH = "__batch"  # what a translated rule reads
_ON_PROPERTIES = (Limit.MIN_PROPERTIES, Limit.MAX_PROPERTIES)


def rules_beyond_trino(table: Table) -> Iterator[tuple[Place, str]]:
    """Each with the reason."""
    yield from _queries(table, table.quality, ())
    for column in table.columns:
        yield from _column(table, column, (column.name,))


def _column(table: Table, column: Column, path: tuple[str, ...]) -> Iterator[tuple[Place, str]]:
    for each in column.constraints:
        if each.limit in _ON_PROPERTIES and column.type.kind is Kind.OBJECT:
            yield each.place, f"Trino cannot check {each.limit} on an object. Make it a map."
    repeats = [rule.place for rule in column.quality if rule.metric is Metric.DUPLICATE_VALUES]
    repeats += [column.places.get("unique", column.place)] if column.unique else []
    for place in repeats if len(path) > 1 else ():
        yield place, "Trino cannot look for duplicates in a nested field. Use a sql rule."
    yield from _queries(table, column.quality, path)
    for part in filter(None, (*column.type.fields, column.type.keys, column.type.items)):
        yield from _column(table, part, (*path, part.name))


def _queries(
    table: Table, rules: Sequence[QualityRule], path: tuple[str, ...]
) -> Iterator[tuple[Place, str]]:
    for rule in rules:
        if rule.metric is Metric.SQL and rule.query:
            try:
                filled = fill_placeholders(rule.query, table.name, path)
                rule_in_trino(filled, table, datetime.fromtimestamp(0, UTC))
            except DmeshError as error:
                yield rule.place, f"Trino cannot run this sql rule: {error.cause.rstrip('.')}."


def rule_in_trino(sql: str, table: Table, now: datetime) -> str:
    """The query over `BATCH`, at the time `now`. It can read nothing else."""
    try:
        query = sqlglot.parse_one(sql, dialect="duckdb")
        if not isinstance(query, exp.Query):
            raise DmeshError("only one read-only query is allowed")
        _point_at_batch(query, table)
        moment = f"TIMESTAMPTZ '{now.astimezone(UTC).isoformat(' ', 'milliseconds')}'"
        for node in list(filter(_reads_the_clock, query.walk())):
            stopped = sqlglot.parse_one(moment, dialect="duckdb")
            node.replace(
                exp.cast(stopped, "date") if isinstance(node, exp.CurrentDate) else stopped
            )
        written = query.sql(dialect="duckdb")
    except SqlglotError as error:
        raise DmeshError(f"it cannot be read ({str(error).splitlines()[0]})") from None
    return translate(written, "duckdb", "trino", table.place.file, tables={BATCH: table})


def _reads_the_clock(node: exp.Expr) -> bool:
    called = isinstance(node, exp.Anonymous) and node.name.lower() == "now"
    return called or isinstance(node, exp.CurrentTimestamp | exp.CurrentDate)


def _point_at_batch(query: exp.Query, table: Table) -> None:
    own = {table.name.lower(), (table.physical_name or table.name).lower()}
    for cte in query.find_all(exp.CTE):
        if cte.alias.lower() in own:
            raise DmeshError(f"its WITH hides the table {cte.alias}")
    named = {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    for source in list(query.find_all(exp.Table)):
        name = source.name.lower() if isinstance(source.this, exp.Identifier) else None
        if name in own and source.db in ("", "main") and not source.catalog:
            source.set("alias", source.args.get("alias") or exp.TableAlias(this=source.this))
            source.set("this", exp.to_identifier(BATCH))
            source.set("db", None)
        elif name not in named or source.db:
            raise DmeshError(f"{source.this.sql('duckdb')} is forbidden, since it is not the batch")
