"""`dmesh export`: the mesh in another format."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from dmesh_dagster.catalog import exports
from dmesh_dagster.cli.options import MeshOption, NowOption, read_now
from dmesh_dagster.errors import DmeshError, location
from dmesh_dagster.phrases import count_of

_FORMATS = [module.name for module in pkgutil.iter_modules(exports.__path__)]


def command(
    format: Annotated[str, typer.Argument(metavar="FORMAT", help=f"{', '.join(_FORMATS)}.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write files into this folder. Default: print them."),
    ] = None,
    mesh: MeshOption = None,
    now: NowOption = None,
) -> None:
    """Write the mesh in another format. To convert a contract, use datacontract-cli."""
    from dmesh_dagster.contracts.suggest import hint
    from dmesh_dagster.mesh.locate import find_root

    if format not in _FORMATS:
        raise DmeshError(f"There is no format {format!r}.", fix=hint(format, _FORMATS))
    root = find_root(mesh)
    files = import_module(f"{exports.__name__}.{format}").files(root, read_now(now))
    if out is None:
        if len(files) > 1 and not all(name.endswith(".yaml") for name in files):
            raise DmeshError(f"{format} is several files.", fix="Name a folder with --out DIR.")
        typer.echo("---\n".join(files.values()), nl=False)
        return
    if out.exists() and not out.is_dir():
        raise DmeshError(f"{location(out)} is a file.", fix="Name a folder with --out DIR.")
    out.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        partial = out / f".{name}.partial"  # a collector may read the folder at any moment
        partial.write_text(text, encoding="utf-8")
        partial.replace(out / name)
    typer.echo(f"Wrote {count_of(len(files), 'file')} to {location(out)}.")
