"""Finding out, for one promise, what a verdict needs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import select

from dmesh_dagster.checks.freshness import CLOCK_SKEW
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.mesh.promises import Agreement, Arrival, Deadline, Latency, Promise, Volume
from dmesh_dagster.pipeline.observed import last_looks
from dmesh_dagster.pipeline.outcome import Result
from dmesh_dagster.pipeline.sla import queries
from dmesh_dagster.pipeline.sla.reading import PROBE_SECONDS, EngineDown, Reader, limited
from dmesh_dagster.pipeline.sla.reconciliation import RECONCILE_SECONDS, compare, source_figures
from dmesh_dagster.pipeline.sla.verdicts import Observation
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state.attempts import attempts, latest

_RECENT_LOADS = 7


@dataclass(frozen=True)
class Data:
    """What is known of a table's rows without reading them."""

    renewed_at: datetime | None  # None for an observed table that has not been checked
    rows: int | None
    sizes: tuple[int, ...] | None = None  # of an observed table, after each recent change
    source_figures: Mapping[str, str] = field(default_factory=dict)


def current_data(ws: Workspace, tables: Collection[str] | None = None) -> dict[str, Data]:
    """For each table that is published or observed."""
    found = {
        key: Data(version.published_at, version.rows, source_figures=version.source_figures)
        for key, version in ws.versions(tables).items()
    }
    if keys := [key for key, product in ws.served().items() if product.settings.observe]:
        looks = last_looks(ws)
        found |= dict.fromkeys(keys, Data(None, None, ()))
        found |= {key: Data(look.changed_at, look.rows, look.sizes) for key, look in looks.items()}
    return found


def reads_rows(promise: Promise, data: Data | None) -> bool:
    if isinstance(promise, Latency | Deadline):
        return bool(data and promise.column)
    return bool(data) and not isinstance(promise, Volume)


@dataclass
class Prober:
    ws: Workspace
    reader: Reader
    now: datetime
    # A product's promises share one query of its source, and one that failed is not repeated.
    _figures: dict[str, Mapping[str, object] | DmeshError] = field(default_factory=dict)

    def observe(self, product: Product, promise: Promise, data: Data | None) -> Observation:
        """Never raises for a product's fault."""
        try:
            return self._observe(product, promise, data)
        except (DmeshError, OSError) as error:
            return {"error": str(error), "engine_down": isinstance(error, EngineDown)}

    def _observe(self, product: Product, promise: Promise, data: Data | None) -> Observation:
        if data is None and product.build is None:
            return {"unknown": "dmesh neither builds nor observes this table."}
        if isinstance(promise, Latency | Deadline):
            return self._age(product, promise, data) if data else {}
        if data is None:
            return {"unknown": "Nothing has been published."}
        if isinstance(promise, Volume):
            return {"loads": self._loads(product) if data.sizes is None else list(data.sizes)}
        if isinstance(promise, Agreement):
            return self._reconcile(product, promise, data)
        if isinstance(promise, Arrival):
            names = [column.name for column in (promise.column, promise.clock) if column]
            with self.reader.open(product, names, PROBE_SECONDS) as rows:
                return queries.arrivals(rows, promise, self._bound(product, data))
        with self.reader.open(product, (), PROBE_SECONDS) as rows:
            queries.try_reading(rows, product.table.columns[0])
        return {}

    def _age(self, product: Product, promise: Latency | Deadline, data: Data) -> Observation:
        renewed = {"published_at": data.renewed_at and data.renewed_at.isoformat()}
        if promise.column is None:
            return renewed
        with self.reader.open(product, [promise.column.name], PROBE_SECONDS) as rows:
            found = queries.newest(rows, promise.column, self._bound(product, data))
        return found if product.settings.observe else {**renewed, **found}

    def _bound(self, product: Product, data: Data) -> datetime:
        """A value that was in the future when it was published never counts."""
        published_at = None if product.settings.observe else data.renewed_at
        return (published_at or self.now) + CLOCK_SKEW

    def _reconcile(self, product: Product, promise: Agreement, data: Data) -> Observation:
        figures: Mapping[str, object] = data.source_figures
        if promise.name.lower() not in figures or product.settings.monitoring.reconcile.every:
            if self._is_behind(product, data):
                return {"unknown": "Not reconciled: its source has data that is not yet published."}
            figures = self._source_figures(product, data)
        names = [promise.column.name] if promise.column else []
        with self.reader.open(product, names, RECONCILE_SECONDS) as rows:
            return compare(rows, promise, figures)

    def _source_figures(self, product: Product, data: Data) -> Mapping[str, object]:
        if product.key not in self._figures:
            try:
                as_of = data.renewed_at or self.now
                with self.ws.connect(tables=()) as con, limited(con, RECONCILE_SECONDS):
                    self._figures[product.key] = source_figures(self.ws, con, product, as_of)
            except DmeshError as error:
                self._figures[product.key] = error
        if isinstance(found := self._figures[product.key], DmeshError):
            raise found
        return found

    def _is_behind(self, product: Product, data: Data) -> bool:
        """A gap would then be no news: the load that did not publish has its own incident."""
        with self.ws.state.connect() as connection:
            last = latest(connection, product.key)
        inputs = self.ws.versions(product.inputs).values()
        newer_input = any(each.published_at > (data.renewed_at or self.now) for each in inputs)
        return newer_input or (last is not None and last.result == Result.REFUSED)

    def _loads(self, product: Product) -> list[int]:
        """The size of each recent load, the newest first."""
        query = (
            select(attempts.c.batch_rows)
            .where(attempts.c.table_name == product.key, attempts.c.result == Result.PUBLISHED)
            .where(attempts.c.batch_rows.is_not(None))
            .order_by(attempts.c.id.desc())
        )
        with self.ws.state.connect() as connection:
            return list(connection.scalars(query.limit(1 + _RECENT_LOADS)))
