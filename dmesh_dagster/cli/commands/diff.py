"""`dmesh diff`."""

from pathlib import Path
from typing import Annotated

import typer

from dmesh_dagster.cli.options import Format, FormatOption, NowOption, print_json, read_now


def command(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The contract as it was.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The contract as it will be.")],
    mesh: Annotated[
        Path | None,
        typer.Option("--mesh", metavar="DIR", help="Apply this mesh's overrides of the rules."),
    ] = None,
    format: FormatOption = Format.TEXT,
    now: NowOption = None,
) -> None:
    """Classify each change between two contracts. Exit 1 if the version is too low."""
    from dmesh_dagster.changes.diff import DEFAULTS, diff
    from dmesh_dagster.changes.render.diff import describe_diff
    from dmesh_dagster.contracts.loader import require

    moment, settings = read_now(now), DEFAULTS
    if mesh:
        from dmesh_dagster.governance.registration import open_mesh
        from dmesh_dagster.mesh.locate import find_root

        settings = open_mesh(find_root(mesh), moment).settings.changes
    result = diff(require(old), require(new), moment, settings)
    if format is Format.JSON:
        print_json(result.to_json())
    else:
        typer.echo("\n".join(describe_diff(result)))
    raise typer.Exit(0 if result.passed else 1)
