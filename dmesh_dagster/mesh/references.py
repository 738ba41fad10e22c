"""Finds the product that each relationship points at."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dmesh_dagster.contracts.findings import Finding, Severity
from dmesh_dagster.contracts.model import Relationship
from dmesh_dagster.contracts.suggest import hint
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.model import Product, Unregistered


class Targets:
    def __init__(self, products: Iterable[Product], unloaded: Iterable[Unregistered]) -> None:
        self._products: dict[Path, list[Product]] = {}
        for product in products:
            self._products.setdefault(product.contract.place.file, []).append(product)
        self._unloaded = {entry.file: entry.key for entry in reversed(list(unloaded))}

    def with_references(self, product: Product) -> tuple[Product, list[Finding]]:
        references, findings = {}, []
        for position, relationship in enumerate(product.table.relationships):
            if "://" in (relationship.target_file or ""):
                continue  # never fetched, so the checks list it as unenforced
            try:
                references[position] = self._key(product, relationship)
            except DmeshError as error:
                place = relationship.place
                findings.append(Finding("relationship", Severity.ERROR, place, str(error)))
        return replace(product, references=references), findings

    def _key(self, product: Product, relationship: Relationship) -> str:
        own = product.contract.place.file
        written = relationship.target_file or own.name
        file = Path(os.path.normpath(own.parent / written))
        if file in self._unloaded:
            return self._unloaded[file]
        if file not in self._products:
            known = [os.path.relpath(path, own.parent) for path in self._products]
            raise DmeshError(f"{written} is no contract of this mesh.", fix=hint(written, known))
        candidates = self._products[file]
        table = candidates[0].contract.table(relationship.target_table)
        target = next((other for other in candidates if other.table is table), None)
        if target is None:
            name, names = relationship.target_table, [other.table.name for other in candidates]
            raise DmeshError(f"{written} has no table {name!r}.", fix=hint(name, names))
        for name in relationship.target_columns:
            if target.table.column(name) is None:
                names = [column.name for column in target.table.columns]
                raise DmeshError(f"{target.key} has no column {name!r}.", fix=hint(name, names))
        return target.key
