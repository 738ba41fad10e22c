import typer

from dmesh_dagster.cli.options import Format, FormatOption, MeshOption, print_json, read_now


def command(format: FormatOption = Format.TEXT, mesh: MeshOption = None) -> None:
    """Make a moved, copied or restored mesh whole. Exit 1 if data is missing."""
    from dmesh_dagster.governance.registration import open_mesh
    from dmesh_dagster.mesh.locate import find_root, home_of
    from dmesh_dagster.pipeline.operations.repair import repair
    from dmesh_dagster.pipeline.workspace import Workspace

    root, now = find_root(mesh), read_now(None)
    repairs = repair(Workspace(open_mesh(root, now), home_of(root).resolve()), now)
    whole = all(each.whole for each in repairs)
    if format is Format.JSON:
        print_json({"passed": whole, "repairs": [vars(each) for each in repairs]})
    else:
        for each in repairs:
            typer.echo(f"{'✓' if each.whole else '✗'} {each.table}: {each.message}")
        typer.echo(f"{'Every table is whole, and ' if whole else ''}mesh.duckdb was rebuilt.")
    raise typer.Exit(0 if whole else 1)
