"""Pairs the tables of two meshes, however files were moved, split or merged between them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from dmesh_dagster.changes.compare.elements import pair
from dmesh_dagster.changes.lifecycle import family_of
from dmesh_dagster.contracts.model import Contract
from dmesh_dagster.mesh.model import Mesh, Product


def with_only(contract: Contract, names: Collection[str]) -> Contract:
    """The contract as far as it concerns these tables."""
    tables = tuple(table for table in contract.tables if table.name in names)
    slas = tuple(sla for sla in contract.slas if sla.table is None or sla.table in names)
    return replace(contract, tables=tables, slas=slas)


@dataclass(frozen=True)
class Declared:
    """Tables of one contract: all of them, unless it was split or merged."""

    products: tuple[Product, ...]

    @cached_property
    def contract(self) -> Contract:
        return with_only(self.products[0].contract, {p.table.name for p in self.products})

    @property
    def key(self) -> str:
        return min(product.key for product in self.products)

    @property
    def major(self) -> int:
        return family_of(self.key)[1]

    @property
    def families(self) -> set[str]:
        """What stays the same from one major to the next."""
        return {f"id:{self.contract.id}", *(family_of(p.key)[0] for p in self.products)}


def pair_contracts(base: Mesh, head: Mesh) -> list[tuple[Declared | None, Declared | None]]:
    before, after = ({p.key: p for p in mesh.all_declared()} for mesh in (base, head))
    kept = sorted(before.keys() & after.keys())
    # A table that comes or goes belongs with those of its file that stayed in the same contract.
    kept.sort(key=lambda key: before[key].contract.id != after[key].contract.id)
    groups: dict[tuple[Path, Path], tuple[list[Product], list[Product]]] = {}
    for key in kept:
        olds, news = groups.setdefault((_file(before[key]), _file(after[key])), ([], []))
        olds.append(before.pop(key))
        news.append(after.pop(key))
    gone, added = _by_file(before.values()), _by_file(after.values())
    matched = [
        (Declared((*olds, *gone.pop(old_file, ()))), Declared((*news, *added.pop(new_file, ()))))
        for (old_file, new_file), (olds, news) in groups.items()
    ]
    old, new = ([Declared(tuple(each)) for each in side.values()] for side in (gone, added))
    keys = (lambda d: (d.contract.id, d.major), lambda d: (d.contract.place.file, d.major))
    return [*matched, *pair(old, new, *keys)]


def _by_file(products: Iterable[Product]) -> dict[Path, list[Product]]:
    found: dict[Path, list[Product]] = {}
    for product in products:
        found.setdefault(_file(product), []).append(product)
    return found


def _file(product: Product) -> Path:
    return product.contract.place.file
