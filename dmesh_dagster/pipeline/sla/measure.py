"""Measuring promises. A probe runs only when its last answer may have changed."""

import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row

from dmesh_dagster.mesh.model import Product
from dmesh_dagster.mesh.promises import Agreement, Availability, Promise, Volume, promises
from dmesh_dagster.pipeline.sla.probes import Prober, reads_data
from dmesh_dagster.pipeline.sla.verdicts import Observation, Verdict, judge
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state.measurements import sla_latest
from dmesh_dagster.storage.state.monitoring import watched
from dmesh_dagster.storage.versions import Version, digest

CHEAP = ("freshness", "completeness", "availability")
COSTLY = ("correctness",)


@dataclass(frozen=True)
class Measurement:
    product: Product
    promise: Promise
    verdict: Verdict
    observation: Observation
    basis: str | None  # what the observation holds for; None when there was no time to probe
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
        latest = {(r.table_name, r.promise): r for r in connection.execute(sla_latest.select())}
        since = {r.table_name: r.registered_at for r in connection.execute(watched.select())}
    versions = ws.versions(tables)
    before = [latest.get((product.key, promise.name)) for product, promise in wanted]
    ages = [row.probed_at.timestamp() if row else 0 for row in before]
    done: dict[int, Measurement] = {}
    with closing(Prober(ws, now)) as prober:
        for n in sorted(range(len(wanted)), key=ages.__getitem__):
            (product, promise), last = wanted[n], before[n]
            version = versions.get(product.key)
            basis: str | None = _basis(product, version)
            standing = last if last and last.basis == basis else None
            can_probe = time.monotonic() < give_up or not reads_data(promise, version)
            if standing and _stands(standing, product, promise, version, now, can_probe):
                found, probed_at = standing.observation, standing.probed_at
            elif can_probe:
                found, probed_at = prober.observe(product, promise, version), now
            else:
                found, probed_at, basis = {"unknown": "Not measured yet."}, now, None
            verdict = judge(promise, found, since.get(product.key) or now, now)
            follows = last.measured_at if last else None
            done[n] = Measurement(product, promise, verdict, found, basis, probed_at, follows)
    return [done[n] for n in sorted(done)]


def _basis(product: Product, version: Version | None) -> str:
    data = version and (version.origin, version.published_at.timestamp(), version.rows)
    return digest(f"{data} {product.settings.monitoring!r} {product.contract.text}")


def _stands(
    last: Row[Any],
    product: Product,
    promise: Promise,
    version: Version | None,
    now: datetime,
    can_probe: bool,
) -> bool:
    settings, failed = product.settings.monitoring, "error" in last.observation
    interval = settings.every
    if isinstance(promise, Agreement):
        if not can_probe or not (failed or settings.reconcile.every):
            return True
        interval = interval if failed else settings.reconcile.every or interval
    elif failed and can_probe:
        return False
    elif version and not isinstance(promise, Availability | Volume):
        return True
    return bool(last.probed_at <= now < last.probed_at + interval)
