"""dmesh status: is the data fine, and would anyone hear if it were not?"""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from dmesh_dagster.cli.options import (
    Format,
    FormatOption,
    MeshOption,
    NowOption,
    console,
    print_json,
    read_now,
)

if TYPE_CHECKING:
    from collections.abc import Iterator

    from dmesh_dagster.alerts.status import MeshStatus, ProductStatus, SlaStatus

Line = tuple[str, str]  # text and style
_SIGNS = {
    "ok": ("✓", "green"),
    "met": ("✓", "green"),
    "broken": ("✗", "red"),
    "breached": ("✗", "red"),
    "unregistered": ("✗", "red"),
    "unknown": ("?", "yellow"),
    "unpublished": ("?", "yellow"),
}
_MOST_LISTED = 10


def command(
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="[TABLE]...", help="Default: every table.")
    ] = None,
    mesh: MeshOption = None,
    format: FormatOption = Format.TEXT,
    now: NowOption = None,
) -> None:
    """Show each table's health and SLAs, open incidents, and whether alerts get through."""
    from pydantic_core import to_jsonable_python

    from dmesh_dagster.alerts.status import mesh_status
    from dmesh_dagster.checks.render import printable
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.workspace import Workspace

    moment = read_now(now)
    ws = Workspace.open(find_root(mesh), moment)
    keys = [key if key in ws.mesh.unregistered else ws.require(key).key for key in tables or ()]
    status = mesh_status(ws, moment, keys or None)
    if format is Format.JSON:
        incidents = [incident.to_json(moment) for incident in status.incidents]
        print_json(to_jsonable_python(vars(status) | {"incidents": incidents}))
        return
    out = console()
    for text, style in _lines(status, detailed=bool(keys)):
        out.print(printable(text), style=style)


def _lines(status: "MeshStatus", detailed: bool) -> "Iterator[Line]":
    from collections import Counter

    from dmesh_dagster.alerts.showing import ago, incident_line

    counts = Counter(product.health for product in status.products)
    summary = ", ".join(f"{count:,} {health}" for health, count in counts.most_common())
    yield f"{status.name}: {summary or 'no tables yet'}", "bold"
    width = max((len(product.table) for product in status.products), default=0)
    for product in status.products:
        yield from _product(product, width, status.now, detailed)
    if status.incidents:
        yield from [("", ""), ("Open incidents", "bold")]
        yield from ((incident_line(incident, status.now), "") for incident in status.incidents)
        yield f"Next: dmesh incidents show {status.incidents[0].id}", ""
    if waiting := status.undelivered:
        yield from [("", ""), (f"Undelivered alerts: {len(waiting):,}", "bold red")]
        yield from ((f"  {each}  {each.title}", "") for each in waiting[:_MOST_LISTED])
    yield "", ""
    if status.monitor_ran_at:
        yield f"The monitor last ran {ago(status.monitor_ran_at, status.now)}.", ""
    yield from ((f"! {problem}", "yellow") for problem in status.problems)


def _product(
    product: "ProductStatus", width: int, now: datetime, detailed: bool
) -> "Iterator[Line]":
    from dmesh_dagster.alerts.showing import ago

    sign, style = _SIGNS.get(product.health, ("!", "yellow"))
    facts = ["never published"]
    if product.published_at:
        rows = f"{product.rows:,} row{'s' * (product.rows != 1)}"
        facts = [f"published {ago(product.published_at, now)}", rows]
    if product.last_outcome not in (None, "published"):
        facts.append(f"last run {product.last_outcome}")
    facts += [f"incident {number}" for number in product.incidents]
    yield f"{sign} {product.table:{width}}  {product.health:12} {', '.join(facts)}", style
    yield from ((f"    ! {mark}: {why}", "yellow") for mark, why in product.marks.items())
    for sla in product.slas:
        sign, style = _SIGNS.get(sla.state, ("!", "yellow"))
        yield f"    {sign} {sla.kind:13}{sla.message}", "" if sla.state == "met" else style
        if sla.attainment_percent is not None or detailed:
            yield f"{'':19}{_record(sla)}", "dim"
    yield from ((f"    ! {'warning':13}{warning}", "yellow") for warning in product.warnings)


def _record(sla: "SlaStatus") -> str:
    from dmesh_dagster.alerts.showing import show_share
    from dmesh_dagster.contracts.durations import show_duration
    from dmesh_dagster.pipeline.sla.history import WINDOW

    if sla.attainment_percent is None or sla.budget_left_percent is None:
        return "30 days: no data"
    measured = show_duration(WINDOW * sla.measured_percent / 100)
    kept = show_share(sla.attainment_percent)
    text = (
        f"30 days: kept {kept} of the {measured} measured (target {sla.target_percent:g}%), "
        f"{show_share(sla.budget_left_percent)} of the error budget left"
    )
    if sla.p99_lag_seconds is not None:
        text += f", p99 lag {show_duration(timedelta(seconds=round(sla.p99_lag_seconds)))}"
    return text
