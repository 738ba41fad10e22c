"""What a change does to the next load of a product, though no consumer need approve it."""

from collections.abc import Iterator

from dmesh_dagster.mesh.model import Mesh, Product, SourceBuild
from dmesh_dagster.phrases import listed


def load_notes(base: Mesh, head: Mesh) -> Iterator[str]:
    for key, new in head.products.items():
        if old := base.products.get(key):
            yield from _notes(old, new)


def _notes(old: Product, new: Product) -> Iterator[str]:
    if new.settings.mode == "replace" != old.settings.mode:
        yield (
            f"{new.key} goes from `mode: {old.settings.mode}` to replace, so its next load drops "
            "every row that is not in the batch."
        )
    added = [column.name for column in new.table.columns if not old.table.column(column.name)]
    if added and isinstance(new.build, SourceBuild):
        yield (
            f"The next load of {new.key} needs {listed(added)} in its source. "
            f"To check: dmesh changes drift {new.key}"
        )
