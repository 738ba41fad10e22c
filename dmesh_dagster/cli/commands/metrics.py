"""dmesh metrics: is the mesh working?"""

from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from dmesh_dagster.cli.options import (
    Format,
    FormatOption,
    MeshOption,
    NowOption,
    print_json,
    read_now,
)
from dmesh_dagster.phrases import listed

if TYPE_CHECKING:
    from dmesh_dagster.catalog.metrics.mesh import Metrics

_NO_DATA = "no data"


def command(
    days: Annotated[
        int, typer.Option(min=1, max=3660, metavar="N", help="How far back to look.")
    ] = 30,
    mesh: MeshOption = None,
    format: FormatOption = Format.TEXT,
    now: NowOption = None,
) -> None:
    """Show SLA attainment, incident and change figures, use and cost, from recorded facts."""
    from pydantic_core import to_jsonable_python

    from dmesh_dagster.catalog.metrics.mesh import mesh_metrics
    from dmesh_dagster.checks.render import printable
    from dmesh_dagster.cli.rows import print_table
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.workspace import Workspace

    moment = read_now(now)
    metrics = mesh_metrics(Workspace.open(find_root(mesh), moment), moment, days)
    if format is Format.JSON:
        print_json(to_jsonable_python(metrics))
        return
    typer.echo(f"The last {days} day{'s' * (days != 1)}\n")
    for label, figure in _summary(metrics):
        typer.echo(printable(f"{label:32}{figure}"))
    typer.echo()
    columns = ["table", "SLAs kept", "incidents", "consumers", "use", "storage", "compute"]
    print_table([*columns, f"cost ({metrics.currency})"], _products(metrics))


def _summary(metrics: "Metrics") -> Iterator[tuple[str, str]]:

    slas, incidents, changes = metrics.slas, metrics.incidents, metrics.changes
    yield "SLAs kept", _percent(slas.attainment_percent)
    yield from ((f"  {kind}", _percent(kept)) for kind, kept in slas.by_kind.items())
    yield "  time that was measured", _percent(slas.measured_percent)
    yield "Incidents", f"{incidents.opened:,} ({incidents.still_open:,} still open)"
    yield "  median time to acknowledge", _length(incidents.median_seconds_to_acknowledge)
    yield "  median time to recover", _length(incidents.median_seconds_to_recover)
    yield "  found first by a consumer", _percent(incidents.consumer_first_percent)
    repeats = [f"{each.table} {each.cause} ({each.count})" for each in incidents.recurring]
    yield "  recurring", listed(repeats) or "none"
    yield "Contract changes", f"{changes.deployed:,}"
    yield "  breaking", _percent(changes.breaking_percent)
    yield "  needing review", _percent(changes.review_percent)
    yield "  median lead time", _length(changes.median_lead_seconds)
    yield "Draft to first publication", _length(metrics.median_draft_to_publication_seconds)
    yield "No consumer", listed(metrics.no_consumer) or "none"
    seen = any(product.use != "unknown" for product in metrics.products)
    yield "No recent use", listed(metrics.no_recent_use) or ("none" if seen else _NO_DATA)


def _products(metrics: "Metrics") -> Iterator[list[object]]:
    from rich.filesize import decimal

    for each in metrics.products:
        costs = [cost for cost in (each.storage_cost, each.compute_cost) if cost is not None]
        yield [
            each.table,
            _percent(each.attainment_percent),
            each.incidents,
            each.consumers,
            each.use,
            _NO_DATA if each.storage_bytes is None else decimal(each.storage_bytes),
            _length(each.compute_seconds),
            f"{sum(costs):,.2f}" if costs else _NO_DATA,
        ]


def _percent(share: float | None) -> str:
    from dmesh_dagster.alerts.showing import show_share

    return _NO_DATA if share is None else show_share(share)


def _length(seconds: float | None) -> str:
    from dmesh_dagster.contracts.durations import show_duration

    return _NO_DATA if seconds is None else show_duration(timedelta(seconds=seconds))
