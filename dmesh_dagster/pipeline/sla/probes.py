"""Looking at a published table: how new it is, what has arrived, and whether it can be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from threading import Timer
from zoneinfo import ZoneInfo

import duckdb
from duckdb import DuckDBPyConnection
from sqlalchemy import select

from dmesh_dagster.checks.freshness import CLOCK_SKEW
from dmesh_dagster.contracts.model import Column
from dmesh_dagster.engines.duckdb import describe_error
from dmesh_dagster.engines.sql import quote_name
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.mesh.promises import Agreement, Arrival, Deadline, Latency, Promise, Volume
from dmesh_dagster.pipeline.outcome import Result
from dmesh_dagster.pipeline.sla.reconciliation import compare, source_figures
from dmesh_dagster.pipeline.sla.verdicts import Observation, expected_days
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state.attempts import attempts, latest
from dmesh_dagster.storage.versions import Version

_RECENT_LOADS = 7
_MOST_NAMED = 10
_PROBE_SECONDS, _RECONCILE_SECONDS = 30, 900


def reads_data(promise: Promise, version: Version | None) -> bool:
    if isinstance(promise, Latency | Deadline):
        return bool(version and promise.column)
    return bool(version) and not isinstance(promise, Volume)


@dataclass
class Prober:
    """Shares one connection among its probes, and one source query among a product's."""

    ws: Workspace
    now: datetime
    _con: DuckDBPyConnection | None = None
    _figures: dict[str, dict[str, object]] = field(default_factory=dict)

    def close(self) -> None:
        if self._con:
            self._con.close()

    def observe(self, product: Product, promise: Promise, version: Version | None) -> Observation:
        """Never raises for a product's fault."""
        try:
            return self._observe(product, promise, version)
        except (DmeshError, OSError) as error:
            return {"error": str(error)}
        except duckdb.InterruptException:
            return {"error": "The query took too long, and was stopped."}
        except duckdb.Error as error:
            return {"error": describe_error(error)}

    def _observe(self, product: Product, promise: Promise, version: Version | None) -> Observation:
        timed = isinstance(promise, Latency | Deadline)
        if version is None:
            if product.build is None:
                return {"unknown": "dmesh neither builds nor reads this table."}
            return {} if timed else {"unknown": "Nothing has been published."}
        if isinstance(promise, Volume):
            return {"loads": self._loads(product)}
        published = {"published_at": version.published_at.isoformat()}
        if not reads_data(promise, version):
            return published
        if isinstance(promise, Agreement) and product.key not in self._figures:
            if self._is_behind(product, version):
                return {"unknown": "Not reconciled: its source has data that is not yet published."}
            with self.ws.connect(tables=()) as con, _limited(con, _RECONCILE_SECONDS):
                self._figures[product.key] = source_figures(
                    self.ws, con, product, version.published_at
                )
        con = self._con = self._con or self.ws.connect(tables=())
        rows, bound = str(self.ws.relation(product.key)), version.published_at + CLOCK_SKEW
        with _limited(
            con, _RECONCILE_SECONDS if isinstance(promise, Agreement) else _PROBE_SECONDS
        ):
            if isinstance(promise, Latency | Deadline) and promise.column:
                return published | _newest(con, rows, promise.column, bound)
            if isinstance(promise, Arrival):
                return _arrivals(con, rows, promise, bound)
            if isinstance(promise, Agreement):
                return compare(con, rows, promise, self._figures[product.key])
            try_reading(con, rows)
            return {}

    def _is_behind(self, product: Product, version: Version) -> bool:
        """A gap would then be no news: the load that did not publish has its own incident."""
        with self.ws.state.connect() as connection:
            last = latest(connection, product.key)
        inputs = self.ws.versions(product.inputs).values()
        newer_input = any(each.published_at > version.published_at for each in inputs)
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


def try_reading(con: DuckDBPyConnection, rows: str) -> None:
    """Opens every file, and reads one whole row."""
    con.execute(f"SELECT count(*), (SELECT hash(t) FROM {rows} t LIMIT 1) FROM {rows}").fetchall()


@contextmanager
def _limited(con: DuckDBPyConnection, seconds: float) -> Iterator[None]:
    timer = Timer(seconds, con.interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@dataclass(frozen=True)
class _Clock:
    """A time column. Moments are put in its terms, since converting each row would be slow."""

    name: str  # quoted
    zone: tzinfo  # of its values, if they carry none
    aware: bool

    @classmethod
    def of(cls, con: DuckDBPyConnection, rows: str, column: Column) -> "_Clock":
        name, zone = quote_name(column.name), column.type.default_zone
        stored = str(con.sql(f"SELECT {name} FROM {rows}").types[0])
        return cls(name, ZoneInfo(zone) if zone else UTC, "TIME ZONE" in stored)

    def literal(self, moment: datetime) -> str:
        if self.aware:
            return f"TIMESTAMPTZ '{moment.isoformat()}'"
        return f"TIMESTAMP '{moment.astimezone(self.zone).replace(tzinfo=None).isoformat()}'"

    def moment(self, value: date) -> datetime:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time.min)
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).astimezone(UTC)

    def past(self, bound: datetime) -> str:
        """Leaves out placeholders such as 0001-01-01 too."""
        return f"{self.name} BETWEEN DATE '1900-01-01' AND {self.literal(bound)}"


def _newest(
    con: DuckDBPyConnection, rows: str, column: Column, bound: datetime
) -> dict[str, object]:
    """A value that was in the future when it was published never counts as fresh."""
    clock = _Clock.of(con, rows, column)
    [(newest, future)] = con.execute(
        f"SELECT max({clock.name}) FILTER ({clock.past(bound)}), "
        f"count(*) FILTER ({clock.name} > {clock.literal(bound)}) FROM {rows}"
    ).fetchall()
    return {"newest": newest and clock.moment(newest).isoformat(), "future": future}


def _arrivals(con: DuckDBPyConnection, rows: str, promise: Arrival, bound: datetime) -> Observation:
    name, expected = quote_name(promise.column.name), list(promise.expected)
    recent, value = "true", f"CAST({name} AS VARCHAR)"
    if promise.clock and promise.within:
        clock = _Clock.of(con, rows, promise.clock)
        ends = f"SELECT min({clock.name}), max({clock.name}) FROM {rows} WHERE {clock.past(bound)}"
        [(first, last)] = con.execute(ends).fetchall()
        if last is None:
            return {"expected": len(expected) or 1, "missing": len(expected) or 1, "names": []}
        since = clock.moment(last) - promise.within
        recent = f"{clock.past(bound)} AND {clock.name} > {clock.literal(since)}"
        if not expected:
            zone = clock.zone
            start = max(clock.moment(first), since + timedelta(days=1)).astimezone(zone).date()
            days = expected_days(promise, start, clock.moment(last).astimezone(zone).date())
            expected = [day.isoformat() for day in days]
            local = f"timezone('{zone}', {name})" if clock.aware else name
            value = f"CAST(CAST({local} AS DATE) AS VARCHAR)"
    present = f"SELECT DISTINCT {value} FROM {rows} WHERE {recent} AND list_contains(?, {value})"
    found = {text for (text,) in con.execute(present, [expected]).fetchall()}
    missing = [each for each in expected if each not in found]
    names = [] if promise.column.sensitive else missing[:_MOST_NAMED]
    return {"expected": len(expected), "missing": len(missing), "names": names}
