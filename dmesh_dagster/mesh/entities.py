"""Which columns identify the mesh's entities, and the bridges between their keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal

from dmesh_dagster.contracts.model import Column
from dmesh_dagster.mesh.model import Mesh, Product, SqlBuild
from dmesh_dagster.mesh.settings.governing import Legacy

KEY_PROPERTY = "entityKey"  # names the id or local key that a column holds, or is `none`


@dataclass(frozen=True)
class KeyColumn:
    """A column that holds an entity's canonical id, or one of its local keys."""

    product: str
    column: str
    entity: str
    key: str  # the name of the id or key, which is its column in the bridge
    canonical: bool


@dataclass(frozen=True)
class KeySpace:
    name: str  # its column in the bridge
    legacy: Legacy | None
    coverage: Decimal | None  # the percentage that the bridge's contract promises
    users: tuple[KeyColumn, ...]  # in registered products that are not made from the bridge


@dataclass(frozen=True)
class Bridge:
    """A table in which each row maps one or more local keys to a canonical id."""

    entity: str
    id: str  # the column of the canonical id
    product: Product
    spaces: tuple[KeySpace, ...]


def key_columns(mesh: Mesh) -> Mapping[str, tuple[KeyColumn, ...]]:
    """By product key. A column is known by its name, its `entityKey`, or the column it copies."""
    declared = {
        key.lower(): KeyColumn("", "", name, key, canonical=key == entity.id)
        for name, entity in mesh.settings.entities.items()
        for key in (entity.id, *entity.keys)
    }
    known: dict[tuple[str, str], KeyColumn] = {}
    found: dict[str, tuple[KeyColumn, ...]] = {}
    for product in mesh.all_declared() if declared else ():
        for column in product.table.columns:
            match = declared.get(str(column.custom.get(KEY_PROPERTY, column.name)).lower())
            if match is None and KEY_PROPERTY not in column.custom:
                match = next((known[o] for o in _copied(product, column) if o in known), None)
            if match:
                match = replace(match, product=product.key, column=column.name)
                known[product.key, column.name] = match
                found[product.key] = (*found.get(product.key, ()), match)
    return found


def _copied(product: Product, column: Column) -> list[tuple[str, str]]:
    if isinstance(product.build, SqlBuild) and product.build.trace:
        return sorted(product.build.trace.output.column(column.name.lower()).copied)
    return []


def bridges(mesh: Mesh) -> tuple[Bridge, ...]:
    """The declared bridges whose contracts load, registered or not."""
    columns = [column for own in key_columns(mesh).values() for column in own]
    return tuple(
        Bridge(name, entity.id, product, tuple(_spaces(mesh, name, product, columns)))
        for name, entity in mesh.settings.entities.items()
        if entity.bridge and (product := mesh.declared(entity.bridge))
    )


def _spaces(
    mesh: Mesh, entity: str, bridge: Product, columns: list[KeyColumn]
) -> Iterator[KeySpace]:
    def from_bridge(use: KeyColumn) -> bool:
        origins = mesh.products[use.product].lineage.get(use.column, ())
        return use.product == bridge.key or any(table == bridge.key for table, _ in origins)

    for name, key in mesh.settings.entities[entity].keys.items():
        uses = (use for use in columns if use.key == name and use.product in mesh.products)
        users = tuple(use for use in uses if not from_bridge(use))
        yield KeySpace(name, key.legacy, promised_coverage(bridge, name), users)


def promised_coverage(bridge: Product, key: str) -> Decimal | None:
    """The `coverage` SLA whose `element` is the key's column, or else the one with none."""
    promised = {s.column: s.percent for s in bridge.contract.slas_of(bridge.table, "coverage")}
    return promised.get(key, promised.get(None))


def core_columns(mesh: Mesh) -> Mapping[str, frozenset[str]]:
    """By product key, the columns that belong to a core entity.

    These are its keys anywhere, and all columns of its bridge and of its own domain's tables
    that have one row for each entity.
    """
    core: dict[str, frozenset[str]] = {}
    for key, uses in key_columns(mesh).items():
        product = mesh.declared(key)
        for use in uses:
            entity = mesh.settings.entities[use.entity]
            if not (product and entity.core):
                continue
            keyed = product.table.primary_key == (use.column,) and product.domain == entity.domain
            whole = keyed or key == entity.bridge
            names = [column.name for column in product.table.columns] if whole else [use.column]
            core[key] = core.get(key, frozenset()).union(names)
    return core
