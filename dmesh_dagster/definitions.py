"""What workspace.yaml loads: the mesh at $DMESH_CONTRACTS, or else the nearest contracts/."""

from dmesh_dagster.defs.location import code_location

defs = code_location()
