import typer

from dmesh_dagster.cli.options import MeshOption, read_now
from dmesh_dagster.phrases import count_of


def command(mesh: MeshOption = None) -> None:
    """Move an embedded mesh into the databases and warehouse that mesh.yaml now names."""
    from dmesh_dagster.errors import location
    from dmesh_dagster.governance.registration import open_mesh
    from dmesh_dagster.mesh.locate import find_root, home_of
    from dmesh_dagster.pipeline.operations.move import move
    from dmesh_dagster.pipeline.workspace import Workspace

    root, now = find_root(mesh), read_now(None)
    ws = Workspace(open_mesh(root, now), home_of(root).resolve())
    faults = [each for each in move(ws, now) if not each.whole]
    for each in faults:
        typer.echo(f"✗ {each.table}: {each.message}")
    typer.echo(
        f"✓ Moved {count_of(len(ws.versions()), 'table')}, with history, incidents and audit log."
    )
    typer.echo(
        f"  The old databases are in {location(ws.home / 'moved')}; no old file was deleted."
    )
    raise typer.Exit(1 if faults else 0)
