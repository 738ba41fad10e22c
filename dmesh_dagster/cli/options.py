"""Options and output that the commands share."""

import getpass
import json
import subprocess
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dmesh_dagster.errors import DmeshError

if TYPE_CHECKING:
    from rich.console import Console


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


MeshOption = Annotated[
    Path | None,
    typer.Option(
        "--mesh",
        metavar="DIR",
        help="The contracts folder. Default: $DMESH_CONTRACTS, else the nearest contracts/.",
    ),
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
NowOption = Annotated[
    str | None,
    typer.Option("--now", metavar="TIME", help="Act as if it were this ISO 8601 time."),
]
ByOption = Annotated[
    str | None,
    typer.Option(
        "--by", metavar="NAME", help="Who you are. Default: git's user.email, else your login."
    ),
]


def read_by(name: str | None) -> str:
    """The person that `--by` names, or else the one at the keyboard."""
    if found := (name or "").strip() or _git_email():
        return found
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise DmeshError("Your login has no name.", fix="Give yours with --by.") from None


def _git_email() -> str:
    try:
        asked = subprocess.run(["git", "config", "user.email"], capture_output=True, check=False)
    except FileNotFoundError:  # a server may have no git
        return ""
    return asked.stdout.decode(errors="replace").strip()


def read_now(text: str | None, option: str = "--now") -> datetime:
    """The time that `--now` gives, in UTC, or else the present."""
    if text is None:
        return datetime.now(UTC)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise DmeshError(
            f"{option} {text!r} is not a time.", fix="Write it like 2026-03-01T09:00:00Z."
        ) from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode())


def console(*, stderr: bool = False) -> "Console":
    """A console that prints users' text as it is. Style with `rich.text.Text`."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
