"""Building a product's batch from its source or transform, and staging it as Parquet."""

import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack

from dmesh_dagster.contracts.durations import show_duration
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.connectors.postgres_session import one_snapshot
from dmesh_dagster.engines.duckdb import lock_down
from dmesh_dagster.engines.sources import read_source, source_relation
from dmesh_dagster.engines.staging import land
from dmesh_dagster.engines.typed import from_frame, from_relation
from dmesh_dagster.errors import PassingError
from dmesh_dagster.mesh.model import Build, PythonBuild, SourceBuild, SqlBuild
from dmesh_dagster.mesh.settings.sources import SourceSettings
from dmesh_dagster.pipeline.load import Load, blamed_on
from dmesh_dagster.pipeline.outcome import Fault
from dmesh_dagster.pipeline.sla.reconciliation import figures_with_load
from dmesh_dagster.pipeline.steps.deletions import table_to_read
from dmesh_dagster.pipeline.steps.selection import window_of
from dmesh_dagster.pipeline.steps.transforms import call_function, run_query
from dmesh_dagster.storage import views
from dmesh_dagster.storage.state.reads import note_reads


def stage(load: Load) -> Batch:
    build = load.product.build
    assert build is not None
    sources = {build.name: build.source} if isinstance(build, SourceBuild) else build.sources
    fault = Fault.SOURCE if isinstance(build, SourceBuild) else Fault.TRANSFORM
    with ExitStack() as slots, blamed_on(fault, f"Cannot build {load.product.key}"):
        for name, source in sorted(sources.items()):  # one order, so that no two wait in a ring
            slots.enter_context(_slot(load, name, source))
        return _with_retries(load, lambda: _build(load, build, sources.values()))


def _build(load: Load, build: Build, sources: Iterable[SourceSettings]) -> Batch:
    with one_snapshot():
        if isinstance(build, SourceBuild):
            batch = _from_source(load, build)
        else:
            batch = _from_transform(load, build)
        if any(source.postgres for source in sources):
            figures = figures_with_load(load.ws, load.connect(), load.product, load.now)
            load.source_figures.update(figures)
    return batch


def _slot(load: Load, name: str, source: SourceSettings) -> AbstractContextManager[None]:
    return load.ws.locks.hold(
        f"source {load.product.domain}.{name}",
        slots=source.concurrency,
        seconds=load.product.settings.timeout.total_seconds(),
        waiting=lambda: load.progress(f"waiting for other loads of source {name}"),
    )


def _with_retries(load: Load, build: Callable[[], Batch]) -> Batch:
    settings = load.product.settings
    for retry in range(settings.retries):
        try:
            return build()
        except PassingError as error:
            pause = settings.retry_after * 2**retry
            load.progress(f"{error.cause} Trying again in {show_duration(pause)}")
            time.sleep(pause.total_seconds())
    return build()


def _from_source(load: Load, build: SourceBuild) -> Batch:
    folder = load.ws.mesh.domains[load.product.domain].folder
    window = window_of(load)
    batch = read_source(load.con, build.source, folder, table_to_read(load.product), window=window)
    return land(load.con, batch, load.folder)


def _from_transform(load: Load, build: SqlBuild | PythonBuild) -> Batch:
    product, table = load.product, table_to_read(load.product)
    con = load.connect(product.team, product.inputs)
    with blamed_on(Fault.SOURCE, "Cannot read a source"):
        for name, source in build.sources.items():
            rows = source_relation(con, source, load.ws.mesh.domains[product.domain].folder)
            views.create(con, {f"source.{name}": f"FROM {rows}"})
    with load.ws.state.begin() as connection:
        note_reads(connection, product.team, product.inputs, load.now)
    inputs = filter(None, map(load.ws.publication, product.inputs))
    lock_down(con, [load.folder, *(f for i in inputs for f in i.contents.files)])
    if isinstance(build, SqlBuild):
        batch = from_relation(con, run_query(load, con, build), table)
    else:
        batch = from_frame(con, call_function(load, con, build), table)
    return land(con, batch, load.folder)
