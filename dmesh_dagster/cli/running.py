"""Running products, and saying how each one ended."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from dmesh_dagster.alerts.monitor import after_run
from dmesh_dagster.checks.render import describe, printable
from dmesh_dagster.checks.verdict import count_of
from dmesh_dagster.cli.options import console
from dmesh_dagster.defs.assets import Steps
from dmesh_dagster.defs.launch import materialize
from dmesh_dagster.errors import location
from dmesh_dagster.mesh.graph import downstream
from dmesh_dagster.pipeline.outcome import Outcome, Result
from dmesh_dagster.pipeline.sla.verdicts import show_time
from dmesh_dagster.pipeline.workspace import Workspace

Line = tuple[str, str]  # text and style


def run_products(
    ws: Workspace,
    keys: Sequence[str],
    now: datetime | None,
    partition: str | None = None,
    *,
    log: bool = True,
) -> tuple[list[Outcome], Mapping[str, int]]:
    """Each product's outcome, and the incident of each table that has one."""
    progress, position = console(stderr=True), {key: n for n, key in enumerate(keys, 1)}
    with progress.status("Starting Dagster") as status:

        def on_progress(key: str, step: str) -> None:
            status.update(Text(printable(f"[{position[key]}/{len(keys)}] {key}: {step}")))

        def on_outcome(outcome: Outcome) -> None:
            if log and not progress.is_terminal:  # a log has no spinner
                done = f"[{position[outcome.table]}/{len(keys)}] {outcome.table}: {outcome.result}"
                progress.print(printable(done))

        steps = Steps(ws, now, on_progress=on_progress, on_outcome=on_outcome)
        outcomes = materialize(steps, keys, partition)
        status.update("Sending alerts")
        return outcomes, after_run(ws, now or datetime.now(UTC))


def outcome_json(outcome: Outcome, incident: int | None) -> dict[str, Any]:
    return {
        "table": outcome.table,
        "outcome": outcome.result.value,
        "rows": outcome.rows,
        "report": outcome.report.to_json() if outcome.report else None,
        "error": outcome.error,
        "refused_rows": location(outcome.refused_rows) if outcome.refused_rows else None,
        "incident": incident,
    }


def print_outcomes(ws: Workspace, outcomes: list[Outcome], incidents: Mapping[str, int]) -> None:
    out = console()
    for outcome in outcomes:
        for text, style in _lines(ws, outcome, incidents.get(outcome.table)):
            out.print(printable(text), style=style)


def _lines(ws: Workspace, outcome: Outcome, incident: int | None) -> Iterator[Line]:
    key, version = outcome.table, ws.version(outcome.table)
    details = [
        *(outcome.error or "").splitlines(),
        *(describe(outcome.report) if outcome.report else ()),
    ]
    if outcome.result is Result.SKIPPED:
        yield f"- {key} was skipped. {outcome.error}", "yellow"
        return
    if outcome.result is Result.PUBLISHED:
        yield f"✓ {key} published: {count_of(outcome.rows or 0, 'row')}", "green"
        details += [f"{mark}: {why}" for mark, why in (version.marks if version else {}).items()]
    else:
        yield f"✗ {key} was not published", "bold red"
        details += _aftermath(ws, outcome)
    if incident:
        details.append(f"Next: dmesh incidents show {incident}")
    yield from ((f"  {line}", "") for line in details)


def _aftermath(ws: Workspace, outcome: Outcome) -> Iterator[str]:
    key, version = outcome.table, ws.version(outcome.table)
    owned = ws.served().get(key) or ws.mesh.unregistered.get(key)
    waiting = {key}
    for other in downstream(ws.mesh, key):
        if not waiting.isdisjoint(ws.mesh.products[other].inputs):
            waiting.add(other)
    facts = [
        f"Still serving: the version of {show_time(version.published_at)}."
        if version
        else "No version is served yet.",
        f"Held back: {', '.join(sorted(waiting - {key}))}." if len(waiting) > 1 else "",
        f"Owner: {owned.team}." if owned and owned.team else "",
    ]
    yield "  ".join(filter(None, facts))
    if outcome.refused_rows:
        yield f"Refused rows, with reasons: {location(outcome.refused_rows)}"
