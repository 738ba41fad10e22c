"""Where a mesh's files and its home are."""

import os
from pathlib import Path

from dmesh_dagster.errors import DmeshError, location


def _holds_mesh(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("mesh.yaml", "mesh.yml"))


def _root_at(folder: Path) -> Path | None:
    return next((root for root in (folder / "contracts", folder) if _holds_mesh(root)), None)


def find_root(option: Path | None) -> Path:
    """The contracts folder: the one given, else $DMESH_CONTRACTS, else the nearest."""
    if named := option or os.environ.get("DMESH_CONTRACTS"):
        folder = Path(named).expanduser().resolve()
        root = folder if _holds_mesh(folder) else _root_at(folder)
        if root is None:
            fault = "has no mesh.yaml" if folder.is_dir() else "is not a folder"
            raise DmeshError(
                f"{location(folder)} {fault}.",
                fix=f"Point {'--mesh' if option else 'DMESH_CONTRACTS'} at a contracts folder.",
            )
        return root
    for folder in (Path.cwd(), *Path.cwd().parents):
        if root := _root_at(folder):
            return root
    raise DmeshError(
        "There is no contracts/mesh.yaml here or in any folder above.",
        fix="Name a mesh with --mesh DIR, or start one with `dmesh init`.",
    )


def root_holding(path: Path) -> Path | None:
    """The contracts folder that a resolved path is, or is in."""
    return next((folder for folder in (path, *path.parents) if _holds_mesh(folder)), None)


def home_of(root: Path) -> Path:
    """Where the mesh keeps its tables and state."""
    named = os.environ.get("DMESH_HOME")
    return Path(named).expanduser().resolve() if named else root.parent / ".dmesh"
