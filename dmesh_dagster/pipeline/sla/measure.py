"""Measuring promises. A probe runs only when its last answer may have changed."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Row

from dmesh_dagster.mesh.model import Product
from dmesh_dagster.mesh.promises import Agreement, Availability, Promise, Volume, promises
from dmesh_dagster.pipeline.sla.probes import Data, Prober, current_data, reads_rows
from dmesh_dagster.pipeline.sla.reading import Reader
from dmesh_dagster.pipeline.sla.verdicts import Observation, SlaState, Verdict, judge
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state.measurements import by_promise, of_tables, sla_latest
from dmesh_dagster.storage.state.monitoring import watched
from dmesh_dagster.storage.versions import digest

CHEAP = ("freshness", "completeness", "availability")
COSTLY = ("correctness",)


@dataclass(frozen=True)
class Measurement:
    product: Product
    promise: Promise
    verdict: Verdict
    observation: Observation
    basis: str  # what the observation holds for; empty when there was no time to probe
    probed_at: datetime
    follows: datetime | None  # the time of the stored measurement before it

    @property
    def key(self) -> tuple[str, str]:
        return self.product.key, self.promise.name


def measure(
    ws: Workspace,
    now: datetime,
    *,
    kinds: Collection[str] = (*CHEAP, *COSTLY),
    tables: Collection[str] | None = None,
    seconds: float = float("inf"),
) -> list[Measurement]:
    """Stores nothing. No probe starts after `seconds`, and the most overdue go first."""
    give_up = time.monotonic() + seconds
    wanted = [
        (product, promise)
        for product in ws.served().values()
        if tables is None or product.key in tables
        for promise in promises(product)
        if promise.kind in kinds
    ]
    with ws.state.connect() as connection:
        latest = by_promise(connection, sla_latest.select(), tables)
        registered = connection.execute(of_tables(watched.select(), tables))
        since = {row.table_name: row.registered_at for row in registered}
    current = current_data(ws, tables)
    before = [latest.get((product.key, promise.name)) for product, promise in wanted]
    ages = [row.probed_at.timestamp() if row else 0 for row in before]
    done: dict[int, Measurement] = {}
    with Reader(ws) as reader:
        prober = Prober(ws, reader, now)
        for n in sorted(range(len(wanted)), key=ages.__getitem__):
            (product, promise), last = wanted[n], before[n]
            data = current.get(product.key)
            basis = _basis(product, promise, data)
            lifetime = _lifetime(last, basis, product, promise) if last else timedelta()
            age = abs(now - last.probed_at) if last else timedelta()
            if last and age < lifetime:
                found, probed_at = last.observation, last.probed_at
            elif time.monotonic() < give_up or not reads_rows(promise, data):
                found, probed_at = prober.observe(product, promise, data), now
            elif last and last.basis == basis and promise.kind in COSTLY:
                found, probed_at = last.observation, last.probed_at  # overdue, and still the latest
            else:
                found, probed_at, basis = {"unknown": "Not measured yet."}, now, ""
            verdict = judge(promise, found, since.get(product.key) or now, now)
            follows = last.measured_at if last else None
            done[n] = Measurement(product, promise, verdict, found, basis, probed_at, follows)
    return [done[n] for n in sorted(done)]


def _basis(product: Product, promise: Promise, data: Data | None) -> str:
    """What is asked, and of which data. A source moves on, so an edit must not reconcile again."""
    settings = product.settings.monitoring
    asked = (settings.pauses, bool(product.build), product.contract.text)
    question = settings.reconcile.query if isinstance(promise, Agreement) else asked
    rows = data and (data.renewed_at and data.renewed_at.timestamp(), data.rows)
    return f"{digest(str(question))} {digest(str(rows))}"


def _lifetime(last: Row[Any], basis: str, product: Product, promise: Promise) -> timedelta:
    """How long after its probe an observation holds."""
    settings, unchanged = product.settings.monitoring, last.basis == basis
    failed = "error" in last.observation
    if not isinstance(promise, Agreement):
        if failed or not unchanged:
            return timedelta()
        can_change = product.settings.observe or isinstance(promise, Availability | Volume)
        return settings.every if can_change else timedelta.max
    if failed or "unknown" in last.observation:
        return settings.every if unchanged else timedelta()
    if unchanged:
        return settings.reconcile.every or timedelta.max
    # With a cadence of its own, only a breach is looked at again when new data arrives.
    can_wait = last.state == SlaState.MET and last.basis.split()[0] == basis.split()[0]
    return settings.reconcile.every if can_wait and settings.reconcile.every else timedelta()
