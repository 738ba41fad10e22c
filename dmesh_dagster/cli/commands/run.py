"""`dmesh run`: build, check and publish products."""

from collections import Counter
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
from dmesh_dagster.errors import DmeshError

if TYPE_CHECKING:
    from dmesh_dagster.pipeline.workspace import Workspace


def command(
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="[TABLE]...", help="Default: every table.")
    ] = None,
    partition: Annotated[
        str | None, typer.Option(metavar="PERIOD", help="Load one period, such as 2026-03-01.")
    ] = None,
    mesh: MeshOption = None,
    format: FormatOption = Format.TEXT,
    now: NowOption = None,
) -> None:
    """Build products through Dagster, and publish those that keep their contracts."""
    from dmesh_dagster.contracts.findings import Severity
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.outcome import Result
    from dmesh_dagster.pipeline.workspace import Workspace

    moment = read_now(now)
    ws = Workspace.open(find_root(mesh), moment)
    keys = _choose(ws, tables)
    if partition is not None:
        _check_partition(ws, keys, partition)

    from dmesh_dagster.cli.running import outcome_json, print_outcomes, run_products

    outcomes, incidents = run_products(ws, keys, moment if now else None, partition)
    # A fault that is no one product's, such as a team file that does not load.
    told = {error for entry in ws.mesh.unregistered.values() for error in entry.errors}
    errors = [each for each in ws.mesh.findings if each.severity is Severity.ERROR]
    others = [] if tables else [each for each in errors if each not in told]
    if format is Format.JSON:
        products = [outcome_json(each, incidents.get(each.table)) for each in outcomes]
        print_json({"products": products, "findings": [each.to_json() for each in others]})
    else:
        print_outcomes(ws, outcomes, incidents)
        for finding in others:
            console().print(f"✗ {finding.place}: {finding.message}", style="red")
        counts = Counter(outcome.result for outcome in outcomes)
        summary = ", ".join(f"{counts[result]:,} {result}" for result in Result if counts[result])
        console().print(summary or "No product is active yet, so nothing ran.", style="bold")
    broken = any(each.result in (Result.REFUSED, Result.FAILED) for each in outcomes)
    raise typer.Exit(1 if broken or others else 0)


def _choose(ws: "Workspace", tables: list[str] | None) -> list[str]:
    """In running order."""
    from dmesh_dagster.pipeline.listing import listed_products

    listed = listed_products(ws)
    if tables:
        named = {key if key in listed else ws.require(key).key for key in tables}
        return [key for key in listed if key in named]
    return [key for key in listed if key not in ws.mesh.products or ws.mesh.products[key].build]


def _check_partition(ws: "Workspace", keys: list[str], name: str) -> None:
    from dmesh_dagster.pipeline.periods import periods_of

    for key in keys:
        periods = periods_of(ws.mesh.products[key]) if key in ws.mesh.products else None
        if periods is None:
            raise DmeshError(
                f"{key} is not loaded by period.",
                fix="With --partition, name only tables that have a time partition key.",
            )
        periods.span(name)
