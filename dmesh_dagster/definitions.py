"""What workspace.yaml loads: the mesh at $DMESH_CONTRACTS, or else the nearest contracts/."""

import gc

# Loading makes many objects that last and hardly any garbage, so collecting only slows it.
gc.disable()
try:
    from dmesh_dagster.defs.location import code_location

    defs = code_location()
finally:
    gc.freeze()
    gc.enable()
