"""How a product's SLAs are measured."""

from dmesh_dagster.mesh.settings.base import Settings


class Monitoring(Settings):
    pass
