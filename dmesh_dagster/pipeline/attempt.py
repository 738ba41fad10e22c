"""Around a load: whether it may start, and the record of how it ended."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy.exc import DBAPIError

from dmesh_dagster.checks.report import Report
from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.pipeline import hooks
from dmesh_dagster.pipeline.commits import Writer, end_load, settle, writing
from dmesh_dagster.pipeline.load import Load, LoadFailure
from dmesh_dagster.pipeline.operations.compaction import compact
from dmesh_dagster.pipeline.outcome import Fault, Outcome, Result
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.faults import STORAGE_ERRORS, describe
from dmesh_dagster.storage.state import attempts, audit

_MOST_SMALL_FILES = 24


@dataclass(frozen=True, kw_only=True)
class Attempt:
    ws: Workspace
    key: str
    started_at: datetime
    clock: Callable[[], datetime]
    run_id: str | None = None
    partition: str | None = None
    progress: Callable[[str], None] = lambda step: None

    def run(self, steps: Callable[[Load], Outcome]) -> Outcome:
        """Runs the steps with the table locked. Whatever happens, one attempt is recorded."""
        if obstacle := self._obstacle():
            return self.record(obstacle)
        timeout, outcome = self.ws.mesh.products[self.key].settings.timeout, None
        try:
            with writing(
                self.ws,
                self.key,
                self.started_at,
                seconds=timeout.total_seconds(),
                waiting=lambda: self.progress("waiting for another run of this product"),
                run_id=self.run_id,
                partition=self.partition,
            ) as writer:
                outcome = self._carry_out(writer, steps)
                if outcome.result is not Result.PUBLISHED:  # a commit records itself
                    self.record(outcome, ends_load=True)
        except STORAGE_ERRORS as error:
            if outcome and outcome.result is Result.PUBLISHED:
                # Only the views are behind, and the next command tries them again.
                return replace(outcome, error=describe(error))
            return self.record(self._failure(error))
        return outcome

    def _carry_out(self, writer: Writer, steps: Callable[[Load], Outcome]) -> Outcome:
        before = writer.previous.version.origin if writer.previous else None
        try:
            with closing(self._load(writer)) as load:
                return steps(load)
        except STORAGE_ERRORS as error:
            settle(self.ws, self.ws.tables.open(self.key))  # the commit may have gone through
            version = self.ws.version(self.key)
            if version and version.origin != before:
                return published(self.ws, self.key)
            return self._failure(error)

    def _load(self, writer: Writer) -> Load:
        product, now = self.ws.mesh.products[self.key], self.clock()
        for choose in hooks.IN_FORCE:
            product = choose(self.ws, product, now)
        if product.settings.mode != "replace":
            writer = compact(writer, now, at_least=_MOST_SMALL_FILES)
        return Load(
            writer=writer,
            product=product,
            now=now,
            clock=self.clock,
            run_id=self.run_id,
            partition=self.partition,
            progress=self.progress,
        )

    def record(self, outcome: Outcome, *, ends_load: bool = False) -> Outcome:
        product, report = self.ws.mesh.products.get(self.key), outcome.report
        kept, now = outcome.refused_batch, self.clock()
        row = {
            "table_name": self.key,
            "result": outcome.result,
            "started_at": self.started_at,
            "finished_at": now,
            "run_id": self.run_id,
            "partition": self.partition,
            "contract_version": product and product.contract.version,
            "batch_rows": report and report.rows,
            "report": report and report.to_json(),
            "error": outcome.error,
            "fault": outcome.fault,
            "held_by": outcome.held_by,
            "refused_batch": kept and kept.relative_to(self.ws.home).as_posix(),
        }
        try:
            with self.ws.state.begin() as connection:
                connection.execute(attempts.attempts.insert().values(row))
                if ends_load:
                    end_load(connection, self.key)
                if report:
                    details = {
                        name: row[name] for name in ("run_id", "contract_version", "batch_rows")
                    }
                    audit.append(connection, "refusal", self.key, details | _broken(report), now)
        except DBAPIError as error:
            raise DmeshError(f"{self.key} was not published. {describe(error)}") from None
        return outcome

    def _failure(self, error: Exception) -> Outcome:
        fault = error.fault if isinstance(error, LoadFailure) else Fault.PLATFORM
        return Outcome(table=self.key, result=Result.FAILED, error=describe(error), fault=fault)

    def _obstacle(self) -> Outcome | None:
        if entry := self.ws.mesh.unregistered.get(self.key):
            errors = "\n".join(f"{each.place}: {each.message}" for each in entry.errors)
            return Outcome(table=self.key, result=Result.FAILED, error=errors, fault=Fault.CONTRACT)
        product = self.ws.require(self.key)
        if product.build is None:
            raise DmeshError(f"dmesh does not build {self.key}, so there is nothing to run.")
        reasons = ((key, _why_not_ready(self.ws, key)) for key in product.inputs)
        for key, reason in (*reasons, *_missing_targets(self.ws, product)):
            if reason:
                return held_back(self.key, key, reason)
        return None


def published(ws: Workspace, key: str) -> Outcome:
    """What the commit that has just been made recorded."""
    with ws.state.connect() as connection:
        row = attempts.latest(connection, key, Result.PUBLISHED)
    assert row is not None
    report = Report.from_json(row.report)
    return Outcome(
        table=key,
        result=Result.PUBLISHED,
        report=report,
        snapshot_id=row.snapshot_id,
        rows=row.rows,
    )


def held_back(key: str, held_by: str, reason: str) -> Outcome:
    error = f"Held back, as {held_by} {reason}."
    return Outcome(table=key, result=Result.SKIPPED, error=error, held_by=held_by)


def _why_not_ready(ws: Workspace, key: str) -> str | None:
    if key not in ws.mesh.products:
        return "is not registered"
    with ws.state.connect() as connection:
        last = attempts.latest(connection, key)
    version = ws.version(key)
    if last and last.result != Result.PUBLISHED:
        # A rollback since then is the owner's word that what it restored is fit to use.
        restored = version and version.action == "rollback"
        if not (version and restored and version.committed_at >= last.finished_at):
            return "failed" if last.result == Result.FAILED else f"was {last.result}"
    return None if version else "has not been published"


def _missing_targets(ws: Workspace, product: Product) -> list[tuple[str, str]]:
    """A blocking relationship must not go unchecked for want of a first version of its target."""
    mesh, links = ws.mesh, product.table.relationships
    blocking = (
        key for at, key in product.references.items() if links[at].severity is Severity.ERROR
    )
    built = (
        key
        for key in blocking
        if key in mesh.unregistered or (key in mesh.products and mesh.products[key].build)
    )
    reason = "has not been published, and a relationship points at it"
    return [(key, reason) for key in built if key != product.key and ws.version(key) is None]


def _broken(report: Report) -> dict[str, object]:
    """No values: nothing can be erased from the log."""
    errors = (each for each in report.violations if each.severity is Severity.ERROR)
    return {"broken": [{"column": v.column, "rule": v.rule, "count": v.count} for v in errors]}
