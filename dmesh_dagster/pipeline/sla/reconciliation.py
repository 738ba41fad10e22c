"""Comparing a published table's figures with those of its authoritative source."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal, InvalidOperation

import duckdb
from duckdb import DuckDBPyConnection

from dmesh_dagster.engines.duckdb import lock_down
from dmesh_dagster.engines.sources import read_source, source_relation
from dmesh_dagster.engines.sql import quote_name
from dmesh_dagster.engines.staging import typed_select
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.model import Product, SourceBuild
from dmesh_dagster.mesh.promises import Agreement, promises
from dmesh_dagster.pipeline import serving
from dmesh_dagster.pipeline.sandbox import tables_read
from dmesh_dagster.pipeline.sla.queries import moment_sql
from dmesh_dagster.pipeline.sla.reading import Rows
from dmesh_dagster.pipeline.sla.verdicts import Observation, percent_apart
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage import views


def source_figures(
    ws: Workspace, con: DuckDBPyConnection, product: Product, published_at: datetime
) -> dict[str, object]:
    """By lower-cased name. It leaves the connection locked down."""
    query = product.settings.monitoring.reconcile.query
    if query is None:
        assert isinstance(product.build, SourceBuild)  # or it would have no such promise
        folder = ws.mesh.domains[product.domain].folder
        batch = read_source(con, product.build.source, folder, product.table)
        agreements = _agreements(product)
        figures = ", ".join(f"{_figure(each)} AS {quote_name(each.name)}" for each in agreements)
        query = f"SELECT {figures} FROM ({typed_select(batch, product.table)})"
    else:
        query = query.replace("{published_at}", moment_sql(published_at))
        _expose(ws, con, product, query)
    rows = con.execute(query).fetchmany(2)
    if len(rows) != 1:
        raise DmeshError("The reconcile query must return one row.", fix=_fix(product))
    return {name.lower(): cell for (name, *_), cell in zip(con.description, rows[0], strict=True)}


def figures_with_load(
    ws: Workspace, con: DuckDBPyConnection, product: Product, now: datetime
) -> dict[str, str]:
    """The source's figures, to be read in the load's own snapshot and kept with its version.

    Empty where the monitor reconciles instead, as it then does to report a query that fails.
    """
    agreements = _agreements(product)
    sensitive = any(each.column and each.column.sensitive for each in agreements)
    if not agreements or sensitive or product.settings.monitoring.reconcile.every:
        return {}
    try:
        figures = source_figures(ws, con, product, now)
        return {a.name.lower(): str(_source_figure(figures, a)) for a in agreements}
    except (DmeshError, duckdb.Error):
        return {}


def compare(rows: Rows, promise: Agreement, figures: Mapping[str, object]) -> Observation:
    here = _number(rows.ask(f"SELECT {_figure(promise)} FROM {rows.relation}")[0][0], promise)
    there = _source_figure(figures, promise)
    gap = {"gap": str(round(percent_apart(here, there), 9))}  # a float's sum varies by less
    if promise.column and promise.column.sensitive:
        return gap
    return gap | {"table": _show(here), "source": _show(there)}


def _expose(ws: Workspace, con: DuckDBPyConnection, product: Product, query: str) -> None:
    """The query may read what the product's transform may: its domain's sources, and its inputs."""
    domain = ws.mesh.domains[product.domain]
    sources = {f"source.{name}".lower(): each for name, each in domain.settings.sources.items()}
    inputs = {key.lower(): key for key in product.inputs}
    files: list[str] = []
    for name in tables_read(con, query, domain.place.file):
        if name in sources:
            relation = source_relation(con, sources[name], domain.folder)
            views.create(con, {name: f"FROM {relation}"})
        elif name in inputs and (publication := ws.publication(inputs[name])):
            views.create(con, serving.views_for(ws.mesh, publication, product.team))
            files += publication.contents.files
        else:
            raise DmeshError(
                f"The reconcile query reads {name}.",
                fix=f"It can read {', '.join([*sources, *inputs]) or 'only sources and inputs'}.",
                file=domain.place.file,
            )
    lock_down(con, files)


def _agreements(product: Product) -> list[Agreement]:
    return [each for each in promises(product) if isinstance(each, Agreement)]


def _source_figure(figures: Mapping[str, object], promise: Agreement) -> Decimal:
    if promise.name.lower() not in figures:
        raise DmeshError(
            f"The reconcile query returns no column {promise.name}.",
            fix=f"Add one, such as `{_figure(promise)} AS {promise.name}`.",
        )
    return _number(figures[promise.name.lower()], promise)


def _figure(promise: Agreement) -> str:
    if promise.column is None:
        return "count(*)"
    name = quote_name(promise.column.name)
    if promise.aggregate == "avg":  # Trino would round a decimal's to its scale
        name = f"CAST({name} AS DOUBLE)"
    distinct = promise.aggregate == "distinct"
    return f"count(DISTINCT {name})" if distinct else f"{promise.aggregate}({name})"


def _fix(product: Product) -> str:
    names = ", ".join(each.name for each in _agreements(product))
    return f"Aggregate the source into the columns {names}."


def _number(value: object, promise: Agreement) -> Decimal:
    """The sum of no rows is null, and counts as 0."""
    try:
        number = Decimal(str(value or 0))
        if number.is_finite():
            return number
    except InvalidOperation:
        pass
    raise DmeshError(f"{promise.name} is not a finite number.")


def _show(number: Decimal) -> str:
    return f"{number:,.6f}".rstrip("0").rstrip(".")
