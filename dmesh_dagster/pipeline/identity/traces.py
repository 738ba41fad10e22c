"""The columns by which a row is traced to a person, and keeping erased people out of loads.

A key is known by its digest, which also covers the name of its key space.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from sqlalchemy import select

from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.sql import quote_name, quote_text
from dmesh_dagster.mesh.entities import KEY_PROPERTY, KeyColumn, key_columns
from dmesh_dagster.mesh.model import Mesh, Product
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.runner import Runner
from dmesh_dagster.pipeline.steps.selection import leave_out
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state.identity import erased_keys

_AT_ONCE = 10_000  # digests in one statement, whose length Trino limits
UUID = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


@dataclass(frozen=True)
class Trace:
    space: str
    columns: tuple[str, ...]

    def digest(self, value_of: Callable[[str], str] = quote_name, *, trino: bool = False) -> str:
        """SQL, which is NULL when any of the columns is."""
        texts = (f"CAST({value_of(column)} AS VARCHAR)" for column in self.columns)
        # A UUID is the same in either case.
        folded = (f"if(regexp_extract({t}, '{UUID}') = {t}, lower({t}), {t})" for t in texts)
        whole = " || chr(31) || ".join((quote_text(self.space), *folded))
        return f"lower(to_hex(sha256(to_utf8({whole}))))" if trino else f"sha256({whole})"


@dataclass(frozen=True)
class Link:
    """A blocking relationship. `ours` and `theirs` are in one key space."""

    target: str
    ours: Trace
    theirs: Trace
    owned: bool  # the row cannot be without its target, so it goes when that does


def key_trace(entity: str, key: str, column: str) -> Trace:
    return Trace(f"{entity}.{key}", (column,))


def links_of(mesh: Mesh, product: Product) -> Iterator[Link]:
    for position, key in product.references.items():
        link, target = product.table.relationships[position], mesh.declared(key)
        if target is None or link.severity is not Severity.ERROR:
            continue
        theirs = tuple(c.name for name in link.target_columns if (c := target.table.column(name)))
        if len(theirs) == len(link.columns):
            space = f"{key.rsplit('_v', 1)[0]}({', '.join(theirs)})"  # one for every major version
            required = all(c.required for c in product.table.columns if c.name in link.columns)
            owned = required and key != product.key
            yield Link(key, Trace(space, link.columns), Trace(space, theirs), owned)


def traces_of(
    mesh: Mesh,
    product: Product,
    known: Mapping[str, Iterable[KeyColumn]],
    entity: str | None = None,
) -> list[Trace]:
    """`known` is `key_columns(mesh)`. A table whose contract is gone is traced by its names."""
    if mesh.declared(product.key):
        keys = [(use.entity, use.key, use.column) for use in known.get(product.key, ())]
    else:
        keys = [
            (name, key, column.name)
            for name, settings in mesh.settings.entities.items()
            for key in (settings.id, *settings.keys)
            for column in product.table.columns
            if str(column.custom.get(KEY_PROPERTY, column.name)).lower() == key.lower()
        ]
    own = [key_trace(*each) for each in keys if entity in (None, each[0])]
    return own + [link.ours for link in links_of(mesh, product) if link.owned]


def matching(keys: Iterable[str], digests: str) -> str:
    """Whether any of a row's digests is among `digests`, which can follow IN. It is never NULL."""
    return f"({' OR '.join(f'coalesce({key} IN {digests}, false)' for key in keys) or 'false'})"


def erased_digests(ws: Workspace, runner: Runner) -> str | None:
    """The keys of everyone who was erased, as SQL that can follow IN; None if nobody was."""
    with ws.state.connect() as connection:
        digests = connection.scalars(select(erased_keys.c.digest).distinct()).partitions(_AT_ONCE)
        lists = [",".join(some) for some in digests]
    kept = (
        runner.keep(f"SELECT key FROM UNNEST(split('{each}', ',')) AS t(key)") for each in lists
    )
    return f"({' UNION ALL '.join(f'SELECT key FROM {each}' for each in kept)})" if lists else None


def without_erased(load: Load, batch: Batch) -> Batch:
    """A source that still has an erased person must not bring them back."""
    mesh = load.ws.mesh
    traces = traces_of(mesh, load.product, key_columns(mesh)) if mesh.settings.entities else []
    traces = [trace for trace in traces if batch.fields.keys() >= {*trace.columns}]
    erased = erased_digests(load.ws, load.runner) if traces else None
    if erased is None:
        return batch

    def text(column: str) -> str:
        field = batch.fields[column]
        return f"coalesce(CAST({field.value} AS VARCHAR), CAST({field.raw} AS VARCHAR))"

    in_cluster = load.runner.engine is not load.con
    keys = (trace.digest(text, trino=in_cluster) for trace in traces)
    return leave_out(load, batch, f"NOT {matching(keys, erased)}", "of erased people")
