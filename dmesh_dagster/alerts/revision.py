"""Which commit of the mesh a process is running."""

import os
import subprocess
from pathlib import Path


def commit_of(root: Path) -> str | None:
    """$DMESH_COMMIT is for an image that is built without .git. None when neither says."""
    if named := os.environ.get("DMESH_COMMIT", "").strip():
        return named
    query = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--", "."]
    try:
        done = subprocess.run(query, cwd=root, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):  # no git, or no repository
        return None
    lines = done.stdout.decode(errors="replace").splitlines()
    commit = next(line.split()[-1] for line in lines if line.startswith("# branch.oid"))
    if commit == "(initial)":
        return None
    edited = any(not line.startswith("#") for line in lines)
    return commit[:12] + ("+uncommitted" if edited else "")
