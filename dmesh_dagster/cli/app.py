"""The `dmesh` command. Only the module of the command that was asked for is imported."""

import atexit
import gc
import io
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from dmesh_dagster.cli import commands
from dmesh_dagster.errors import DmeshError


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"dmesh {version('dmesh-dagster')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Make a data mesh enforce its own contracts.

    Exit 0: fine. Exit 1: a contract, policy or gate was broken. Exit 2: could not do the work.
    """


def build_app(asked: str | None = None) -> typer.Typer:
    app = typer.Typer(
        name="dmesh",
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # its tracebacks can show local values
    )
    modules = {
        module.name.replace("_", "-"): module.name
        for module in pkgutil.iter_modules(commands.__path__)
    }
    for name in [asked] if asked in modules else modules:
        command = import_module(f"{commands.__name__}.{modules[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        # Importing pandas and Dagster makes many objects and no garbage: this saves a fifth.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # an ASCII locale cannot show ✓
                stream.reconfigure(errors="backslashreplace")
    try:
        build_app(next(iter(arguments), None))(arguments, prog_name="dmesh")
    except (DmeshError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise SystemExit(2) from None
