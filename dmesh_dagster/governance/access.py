"""Who may read what. These are decisions; storage applies them."""

from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from dmesh_dagster.contracts.suggest import hint
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.dialects import translate
from dmesh_dagster.mesh.model import Mesh, Product
from dmesh_dagster.mesh.settings.governing import Grant
from dmesh_dagster.mesh.translation.parsing import parse_plainly


@dataclass(frozen=True)
class Access:
    """What a reader sees of a table. `row_filter` applies first, to the unmasked columns."""

    allowed: bool
    columns: tuple[str, ...] = ()  # in the contract's order, masked ones included
    masked: frozenset[str] = frozenset()  # read as NULL, which no filter or join sees through
    row_filter: str | None = None  # a condition in DuckDB's SQL


def view_for(mesh: Mesh, product: Product, team: str | None) -> Access:
    """`team` is None for the mesh.duckdb that anyone may open."""
    columns = tuple(column.name for column in product.table.columns)
    sensitive = frozenset(column.name for column in product.table.columns if column.sensitive)
    sensitive |= _unlabelled(mesh, product.key).intersection(columns)
    if team is None:
        return Access(True, columns, sensitive)
    if team == product.team:
        return Access(True, columns)
    consumer = mesh.entry(team, product.key)
    if consumer is None:
        return Access(False)
    if (wanted := consumer.entry.columns) is not None:
        columns = tuple(name for name in columns if name in wanted)
    grant = grant_for(mesh, product, team)
    masked = sensitive.intersection(columns).difference(grant.columns if grant else ())
    try:
        row_filter = row_condition(product, grant) if grant else None
    except DmeshError:
        return Access(False)  # `lint` reports the filter; ignoring it would show every row
    return Access(bool(columns), columns, masked, row_filter)


def _unlabelled(mesh: Mesh, key: str) -> frozenset[str]:
    """Columns that are already published, and have since come to be made from sensitive ones."""
    entry = mesh.unregistered.get(key)
    if entry is None or entry.product is None:
        return frozenset()
    places = {error.place for error in entry.errors if error.rule == "inherited-classification"}
    return frozenset(c.name for c in entry.product.table.columns if c.place in places)


def row_condition(product: Product, grant: Grant) -> str | None:
    """The grant's filter, as one condition on the table's own columns."""
    if not grant.row_filter:
        return None
    fix = "Write one condition on the table's columns, such as region = 'EU'."
    try:
        condition, *more = sqlglot.parse(grant.row_filter, dialect="duckdb")
    except (SqlglotError, RecursionError):
        raise DmeshError("The row filter cannot be read.", fix=fix) from None
    if more or not isinstance(condition, exp.Condition) or condition.find(exp.Query, exp.AggFunc):
        raise DmeshError("The row filter is not a plain condition.", fix=fix)
    names = [column.name for column in product.table.columns]
    for name in (column.parts[0].name for column in condition.find_all(exp.Column)):
        if name.lower() not in map(str.lower, names):
            raise DmeshError(f"{product.key} has no column {name!r}.", fix=hint(name, names))
    return condition.sql(dialect="duckdb", comments=False)


def trino_condition(product: Product, condition: str) -> str:
    table = exp.table_(product.name, product.domain, quoted=True).sql()
    file = product.contract.place.file
    sql = translate(
        f"SELECT 1 FROM {table} WHERE {condition}",
        "duckdb",
        "trino",
        file,
        {product.key: product.table},
    )
    [query] = parse_plainly(sql, "trino")  # the usual parser would respell functions again
    where = query.args["where"]
    for column in where.find_all(exp.Column):
        column.set("table", None)
    return str(where.this.sql(dialect="trino"))


def grant_for(mesh: Mesh, product: Product, team: str) -> Grant | None:
    domain = mesh.domains.get(product.domain)
    grants = domain.settings.grants if domain else ()
    names = (product.name, product.key)
    return next((grant for grant in grants if grant.team == team and grant.product in names), None)
