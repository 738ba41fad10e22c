from typing import Annotated

import typer

from dmesh_dagster.cli.options import MeshOption, NowOption, read_now
from dmesh_dagster.errors import DmeshError


def command(
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="Its newest batch must have been refused.")
    ],
    by: Annotated[str, typer.Option(metavar="NAME", help="Who you are, for the audit log.")],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. Giving it asks for the release.")
    ] = "",
    approve: Annotated[
        bool, typer.Option("--approve", help="Approve another person's request, and publish.")
    ] = False,
    mesh: MeshOption = None,
    now: NowOption = None,
) -> None:
    """In an emergency, publish one refused batch. It takes two people, and consumers are told."""
    from dmesh_dagster.alerts.monitor import after_run
    from dmesh_dagster.checks.render import describe
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.operations.release import approve_release, request_release
    from dmesh_dagster.pipeline.outcome import Result
    from dmesh_dagster.pipeline.workspace import Workspace

    by, reason, moment = by.strip(), reason.strip(), read_now(now)
    if not by or bool(reason) == approve:
        raise DmeshError("Give --by NAME, and either --reason TEXT to ask or --approve.")
    ws = Workspace.open(find_root(mesh), moment)
    key = ws.require(table).key
    if not approve:
        lines = describe(request_release(ws, key, by, reason, moment))
        step = f"Next, a second person runs: dmesh release {key} --approve --by NAME"
        typer.echo("\n  ".join([f"Asked to release this batch of {key}:", *lines, step]))
        return
    outcome = approve_release(ws, key, by, moment)
    after_run(ws, moment)
    released = outcome.result is Result.PUBLISHED
    head = f"✓ {key} was released, and is degraded until its next clean load"
    lines = describe(outcome.report) if outcome.report else [outcome.error or ""]
    typer.echo("\n  ".join([head if released else f"✗ {key} was not released", *lines]))
    raise typer.Exit(0 if released else 1)
