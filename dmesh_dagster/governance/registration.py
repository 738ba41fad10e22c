"""Opens a mesh, and registers the products that pass its checklist."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path, PurePosixPath

from dmesh_dagster.mesh.files import MeshFiles
from dmesh_dagster.mesh.loading import load_mesh
from dmesh_dagster.mesh.model import Mesh


def open_mesh(
    root: Path, now: datetime, files: Mapping[PurePosixPath, bytes] | None = None
) -> Mesh:
    """`files`, by their paths under `root`, take the place of the disk."""
    return load_mesh(MeshFiles(root.resolve(), files))
