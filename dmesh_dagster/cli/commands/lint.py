"""`dmesh lint`: check contract files, or the whole mesh."""

from pathlib import Path
from typing import Annotated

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
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Files or folders. Default: the whole mesh."),
    ] = None,
    checklist: Annotated[
        str | None,
        typer.Option(metavar="TABLE", help="Show how one product stands against every policy."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on warnings and unenforced rules too.")
    ] = False,
    mesh: MeshOption = None,
    format: FormatOption = Format.TEXT,
    now: NowOption = None,
) -> None:
    """Check contract files, or the whole mesh. Reads no data."""
    from dmesh_dagster.cli import linting
    from dmesh_dagster.cli.lint_text import lint_lines
    from dmesh_dagster.mesh.locate import find_root

    moment = read_now(now)
    if files and checklist:
        raise DmeshError("--checklist names one product.", fix="Leave out the files.")
    if files:
        result = linting.lint_files(files, moment)
    elif checklist:
        result = linting.lint_product(find_root(mesh), checklist, moment)
    else:
        result = linting.lint_mesh(find_root(mesh), moment)
    passed = result.passed(strict=strict)
    if format is Format.JSON:
        print_json({"passed": passed, **result.to_json()})
    else:
        terminal = console()
        for line in lint_lines(result, passed):
            terminal.print(line)
    raise typer.Exit(0 if passed else 1)
