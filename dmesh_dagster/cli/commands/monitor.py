"""dmesh monitor: one pass of what the Dagster sensor does."""

from collections import Counter
from datetime import datetime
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

if TYPE_CHECKING:
    from dmesh_dagster.pipeline.workspace import Workspace


def command(
    test: Annotated[
        str | None,
        typer.Option(metavar="TEAM", help="Only send a test alert to this team, or `authority`."),
    ] = None,
    mesh: MeshOption = None,
    format: FormatOption = Format.TEXT,
    now: NowOption = None,
) -> None:
    """Measure SLAs, open and escalate incidents, and send alerts.

    Exit 1 while an incident is open, an alert is undelivered or a step fails.
    """
    from pydantic_core import to_jsonable_python

    from dmesh_dagster.alerts.monitor import monitor_pass
    from dmesh_dagster.alerts.showing import delivery_line, undelivered_lines
    from dmesh_dagster.checks.render import printable
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.sla.verdicts import SlaState
    from dmesh_dagster.pipeline.workspace import Workspace

    moment = read_now(now)
    ws = Workspace.open(find_root(mesh), moment)
    if test is not None:
        raise typer.Exit(_test(ws, test, format, moment))
    done = monitor_pass(ws, moment)
    states = Counter(each.verdict.state.value for each in done.measurements)
    if format is Format.JSON:
        print_json(
            {
                "measured": {state.value: states[state] for state in SlaState},
                "incidents": [incident.to_json(moment) for incident in done.open],
                "opened": [incident.id for incident in done.opened],
                "closed": [incident.id for incident in done.closed],
                **to_jsonable_python({"sent": done.sent, "undelivered": done.undelivered}),
                "faults": done.faults,
            }
        )
    else:
        counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        lines = [
            f"SLAs: {counts or 'none to measure'}. Open incidents: {len(done.open):,}.",
            *(f"✗ Opened {each.id}: {each.headline}" for each in done.opened),
            *(f"✓ Closed {each.id}: {each.headline}" for each in done.closed),
            *map(delivery_line, done.sent),
            *([f"! Undelivered alerts: {len(done.undelivered):,}"] if done.undelivered else []),
            *(f"  {line}" for line in undelivered_lines(done.undelivered, moment)),
            *(f"! {fault}" for fault in done.faults),
            *(["Next: dmesh incidents"] if done.open else []),
        ]
        typer.echo("\n".join(map(printable, lines)))
    raise typer.Exit(int(bool(done.open or done.undelivered or done.faults)))


def _test(ws: "Workspace", team: str, format: Format, now: datetime) -> int:
    from pydantic_core import to_jsonable_python

    from dmesh_dagster.alerts.reach import send_test

    results = send_test(ws, team, now)
    if format is Format.JSON:
        print_json({"deliveries": to_jsonable_python(results)})
    else:
        for result in results:
            typer.echo(f"{'✓' if result.result == 'sent' else '✗'} {result}")
    return int(any(result.result != "sent" for result in results))
