"""Asking a table questions where it is: in DuckDB, in Trino, or in the source that holds it."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from threading import Timer
from typing import Any

import duckdb

from dmesh_dagster.engines.duckdb import Connection, describe_error
from dmesh_dagster.engines.sql import quote_name
from dmesh_dagster.engines.trino.cluster import Cluster
from dmesh_dagster.errors import DmeshError, PassingError
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.pipeline import observed
from dmesh_dagster.pipeline.workspace import Workspace

PROBE_SECONDS = 30


class EngineDown(DmeshError):
    """A fault of the platform, and not of the table that was asked."""


@dataclass(frozen=True)
class Rows:
    relation: str  # SQL that can follow FROM
    ask: Callable[[str], list[tuple[Any, ...]]]


class Reader(ExitStack):
    """Shares one connection among published tables. Every fault is a DmeshError."""

    def __init__(self, ws: Workspace) -> None:
        super().__init__()
        self._ws = ws
        self._down: str | None = None

    @contextmanager
    def open(self, product: Product, columns: Collection[str], seconds: float) -> Iterator[Rows]:
        if product.settings.observe:
            with self._ws.connect(tables=()) as con, limited(con, seconds):
                yield _in_duckdb(con, observed.rows(self._ws, con, product, columns))
        elif self._ws.mesh.settings.engine.trino:
            with self.cluster(seconds) as cluster:
                yield Rows(f"{quote_name(product.domain)}.{quote_name(product.name)}", cluster.rows)
        else:
            with limited(self._con, seconds):
                yield _in_duckdb(self._con, str(self._ws.relation(product.key)))

    @contextmanager
    def cluster(self, seconds: float) -> Iterator[Cluster]:
        """Once it is found to be down, no other table waits for it."""
        if self._down:
            raise EngineDown(self._down)
        try:
            with limited(self._cluster, seconds):
                yield self._cluster
        except PassingError as error:
            self._down = str(error)
            raise EngineDown(self._down) from None

    @cached_property
    def _con(self) -> Connection:
        return self.enter_context(self._ws.connect(tables=()))

    @cached_property
    def _cluster(self) -> Cluster:
        settings = self._ws.mesh.settings.engine.trino
        assert settings is not None
        return self.enter_context(Cluster(settings))


def reach_trino(ws: Workspace) -> None:
    if ws.mesh.settings.engine.trino:
        with Reader(ws) as reader, reader.cluster(PROBE_SECONDS) as cluster:
            cluster.rows("SELECT count(*) FROM information_schema.schemata")


@contextmanager
def limited(engine: Connection | Cluster, seconds: float) -> Iterator[None]:
    stop_at = time.monotonic() + seconds
    timer = Timer(seconds, engine.interrupt)
    timer.start()
    try:
        yield
    except (duckdb.Error, DmeshError) as error:
        if time.monotonic() >= stop_at:
            raise DmeshError(f"The query was stopped after {seconds:g} seconds.") from None
        if isinstance(error, duckdb.Error):
            raise DmeshError(describe_error(error)) from None
        raise
    finally:
        timer.cancel()


def _in_duckdb(con: Connection, relation: str) -> Rows:
    return Rows(relation, lambda sql: con.execute(sql).fetchall())
