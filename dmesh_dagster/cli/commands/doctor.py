"""dmesh doctor: check an installation, and say what to fix."""

from functools import partial
from pathlib import Path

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
    checks = check_installation(ws, moment, ("daemon", "dagster", partial(_dagster, ws.home)))
    faults = sum(not check.ok for check in checks)
    if format is Format.JSON:
        print_json({"passed": not faults, "checks": [vars(check) for check in checks]})
    else:
        out, area = console(), None
        for check in checks:
            if check.area != area:
                out.print((area := check.area).capitalize(), style="bold")
            line = f"  {'✓' if check.ok else '✗'} {check.subject}: {check.message}"
            out.print(printable(line), style=None if check.ok else "red")
        out.print(f"\n{faults} to fix." if faults else "\nNothing to fix.")
    raise typer.Exit(int(bool(faults)))


def _dagster(home: Path) -> str:
    from dmesh_dagster.defs.instance import daemon_faults

    if faults := daemon_faults(home):
        raise DmeshError(" ".join(faults))
    return "The daemon is running, with the mesh's sensors on."
