"""How changes to contracts are classified and routed."""

from dmesh_dagster.mesh.settings.base import Settings


class Changing(Settings):
    pass
