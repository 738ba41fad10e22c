"""`dmesh doctor`: check an installation, and say what to fix."""

from functools import partial
from typing import TYPE_CHECKING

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
    mesh: MeshOption = None, format: FormatOption = Format.TEXT, now: NowOption = None
) -> None:
    """Check sources, storage, alert channels and the daemon. Exit 1 if any needs fixing."""
    from dmesh_dagster.alerts.installation import check_installation
    from dmesh_dagster.checks.render import printable
    from dmesh_dagster.governance.registration import open_mesh
    from dmesh_dagster.mesh.locate import find_root, home_of
    from dmesh_dagster.pipeline.workspace import Workspace

    root, moment = find_root(mesh), read_now(now)
    ws = Workspace(open_mesh(root, moment), home_of(root).resolve())
    checks = check_installation(ws, moment, ("daemon", "dagster", partial(_dagster, ws)))
    faults = sum(not check.passed for check in checks)
    if format is Format.JSON:
        print_json({"passed": not faults, "checks": [vars(check) for check in checks]})
    else:
        out, area = console(), None
        for check in checks:
            if check.area != area:
                out.print((area := check.area).capitalize(), style="bold")
            line = f"  {'✓' if check.passed else '✗'} {check.subject}: {check.message}"
            out.print(printable(line), style=None if check.passed else "red")
        out.print(f"\n{faults} to fix." if faults else "\nNothing to fix.")
    raise typer.Exit(int(bool(faults)))


def _dagster(ws: "Workspace") -> str:
    from dmesh_dagster.defs.automation import schedules
    from dmesh_dagster.defs.instance import daemon_faults

    if faults := daemon_faults(ws.home, {each.name for each in schedules(ws.mesh)}):
        raise DmeshError(" ".join(faults))
    return "The daemon is running, with the mesh's schedules and sensors on."
