import typer

from dmesh_dagster.cli.options import (
    Format,
    FormatOption,
    MeshOption,
    NowOption,
    print_json,
    read_now,
)


def command(
    format: FormatOption = Format.TEXT, mesh: MeshOption = None, now: NowOption = None
) -> None:
    """Compact tables, expire old versions and delete unused files, as the daily schedule does."""
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.operations.maintenance import maintain
    from dmesh_dagster.pipeline.workspace import Workspace

    moment = read_now(now)
    done = maintain(Workspace.open(find_root(mesh), moment), moment)
    if format is Format.JSON:
        print_json({"done": done})
    else:
        typer.echo("\n".join(done) or "There was nothing to do.")
