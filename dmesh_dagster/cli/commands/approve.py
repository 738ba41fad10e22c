"""`dmesh approve`."""

from typing import Annotated

import typer

from dmesh_dagster.cli.commands.gate import BaseOption
from dmesh_dagster.cli.options import MeshOption, NowOption, read_now
from dmesh_dagster.errors import DmeshError, location


def command(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="CHANGE",
            help="Tables or fingerprints, from `dmesh gate`. To mark a finding, give its own.",
        ),
    ],
    team: Annotated[
        str, typer.Option("--as", metavar="TEAM", help="The deciding team, or `authority`.")
    ],
    reject: Annotated[bool, typer.Option("--reject", help="Reject it instead.")] = False,
    request: Annotated[
        bool, typer.Option("--request", help="As the producer, open the negotiation.")
    ] = False,
    waive_until: Annotated[
        str | None, typer.Option(metavar="TIME", help="As the authority, waive an emergency break.")
    ] = None,
    false_positive: Annotated[
        str | None,
        typer.Option(
            metavar="CATEGORY",
            help="Mark a finding: same-meaning, correction, no-impact or wrong-rule.",
        ),
    ] = None,
    meaning_changed: Annotated[
        bool, typer.Option("--meaning-changed", help="Mark a finding as a break of meaning.")
    ] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decides. Default: git's user.email.")
    ] = None,
    base: BaseOption = None,
    mesh: MeshOption = None,
    now: NowOption = None,
) -> None:
    """Write a team's decision on a change as a file, to commit with the change."""
    from dmesh_dagster.changes.approving import Word, decide
    from dmesh_dagster.changes.decisions import Answer, Category, write_decision
    from dmesh_dagster.changes.gate import run_gate
    from dmesh_dagster.contracts.suggest import hint
    from dmesh_dagster.mesh.locate import find_root

    flags = {
        Answer.REJECTED: reject,
        Answer.REQUESTED: request,
        Answer.WAIVED: waive_until is not None,
        Answer.FALSE_POSITIVE: false_positive is not None,
        Answer.MEANING_CHANGED: meaning_changed,
    }
    answer, *others = [answer for answer, given in flags.items() if given] or [Answer.APPROVED]
    if others:
        raise DmeshError(f"A decision cannot be both {answer} and {others[0]}.", fix="Give one.")
    if false_positive is not None and false_positive not in list(Category):
        categories = [category.value for category in Category]
        raise DmeshError(
            f"{false_positive!r} is no category.", fix=hint(false_positive, categories)
        )
    expires = None if waive_until is None else read_now(waive_until, "--waive-until")
    root = find_root(mesh)
    gate = run_gate(root, base, read_now(now))
    word = Word(
        team=team,
        by=by or gate.repository.author() or team,
        answer=answer,
        reason=reason,
        expires=expires,
        category=Category(false_positive) if false_positive else None,
    )
    for decision in [decision for name in names for decision in decide(gate, name, word)]:
        path = write_decision(root, decision)
        typer.echo(f"{decision.file.subject}: {answer} by {team}")
        typer.echo("".join(f"  {text}\n" for text in decision.file.findings.values()), nl=False)
        typer.echo(f"  Commit {location(path)} on this branch.")
