"""The path of a batch: build, stage, judge, and then one commit or none."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from dmesh_dagster.checks.report import Report
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.pipeline import hooks
from dmesh_dagster.pipeline.attempt import Attempt, held_back, published
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.outcome import Fault, Outcome, Result
from dmesh_dagster.pipeline.periods import periods_of
from dmesh_dagster.pipeline.steps.build import stage
from dmesh_dagster.pipeline.steps.deletions import judge_deletions, split
from dmesh_dagster.pipeline.steps.modes import Change, plan
from dmesh_dagster.pipeline.steps.refusals import keep_refused
from dmesh_dagster.pipeline.steps.selection import next_cursor
from dmesh_dagster.pipeline.steps.validate import (
    BAD_ROWS,
    is_typed,
    judge,
    judge_with_table,
    table_after,
    with_violations,
)
from dmesh_dagster.pipeline.steps.waivers import Waiver, can_be_waived
from dmesh_dagster.pipeline.steps.write import Draft, draft, with_effects
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state import attempts


def publish(
    ws: Workspace,
    key: str,
    *,
    now: datetime | None = None,
    run_id: str | None = None,
    partition: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Outcome:
    """Never raises for a product's fault. `now` stops the clock; `partition` names one period."""
    if partition and key in ws.mesh.products:
        if (periods := periods_of(ws.mesh.products[key])) is None:
            raise DmeshError(f"{key} has no time partitions.")
        periods.span(partition)
    attempt = replace(attempt_at(ws, key, now, run_id), partition=partition)
    return replace(attempt, progress=progress or attempt.progress).run(load_batch)


def load_batch(
    load: Load, build: Callable[[Load], Batch] = stage, waiver: Waiver | None = None
) -> Outcome:
    guarded = [violation for guard in hooks.GUARDS for violation in guard(load)]
    if not (report := Report(rows=0, violations=tuple(guarded))).passed:
        return _refuse(load, report, None)
    load.progress("building")
    batch = load.in_time(partial(_incoming, load, build))
    load.progress("checking")
    report, change = load.in_time(partial(_verdict, load, batch, waiver))
    report = with_violations(report, guarded)
    if change is None or not report.passed:
        return _refuse(load, report, batch)
    load.progress("publishing")
    marks = {name: reason for mark in hooks.MARKS for name, reason in mark(load).items()}
    drafted = draft(load, change, next_cursor(load, batch), marks)
    if waiver:
        drafted = replace(drafted, version=waiver.mark(drafted.version, report))
    return _commit(load, drafted, with_effects(load, drafted, report))


def _incoming(load: Load, build: Callable[[Load], Batch]) -> Batch:
    batch = build(load)
    for narrow in hooks.FILTERS:
        batch = narrow(load, batch)
    return batch


def _verdict(load: Load, batch: Batch, waiver: Waiver | None) -> tuple[Report, Change | None]:
    excuse = partial(waiver.excuse, load) if waiver else lambda report: report
    rows, deletions = split(load, batch)
    report = excuse(with_violations(judge(load, rows), judge_deletions(load, batch, deletions)))
    if not report.passed:
        return report, None
    change = plan(load, rows, deletions)
    checked = (each for check in hooks.CHECKS for each in check(load, table_after(load, change)))
    return excuse(with_violations(report, (*judge_with_table(load, change), *checked))), change


def _commit(load: Load, drafted: Draft, report: Report) -> Outcome:
    with load.ws.state.begin() as connection:
        attempts.note_verdict(connection, load.product.key, report.to_json())
    load.writer.commit(drafted.version, load.product.contract.text, drafted.layout, drafted.files)
    return replace(published(load.ws, load.product.key), report=report)


def _refuse(load: Load, report: Report, batch: Batch | None) -> Outcome:
    releasable = batch and is_typed(load, batch) and can_be_waived(load, report)
    folder = keep_refused(load, report, batch if releasable else None)
    return Outcome(
        table=load.product.key,
        result=Result.REFUSED,
        report=report,
        refused_batch=folder,
        refused_rows=folder / BAD_ROWS if (folder / BAD_ROWS).exists() else None,
    )


def record_skip(
    ws: Workspace, key: str, held_by: str, *, now: datetime | None = None, run_id: str | None
) -> Outcome:
    return _record_once(
        attempt_at(ws, key, now, run_id), held_back(key, held_by, "did not publish")
    )


def record_failure(
    ws: Workspace, key: str, error: str, *, now: datetime | None = None, run_id: str | None
) -> Outcome:
    """For a run that crashed around `publish`."""
    outcome = Outcome(table=key, result=Result.FAILED, error=error, fault=Fault.CRASH)
    return _record_once(attempt_at(ws, key, now, run_id), outcome)


def _record_once(attempt: Attempt, outcome: Outcome) -> Outcome:
    with attempt.ws.state.connect() as connection:
        recorded = attempts.of_run(connection, attempt.run_id) if attempt.run_id else []
    known = any(row.table_name == attempt.key for row in recorded)
    return outcome if known else attempt.record(outcome)


def attempt_at(ws: Workspace, key: str, now: datetime | None, run_id: str | None) -> Attempt:
    def clock() -> datetime:
        return (now or datetime.now(UTC)).astimezone(UTC)

    return Attempt(ws=ws, key=key, started_at=clock(), clock=clock, run_id=run_id)
