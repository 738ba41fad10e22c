"""Where tables and state are kept, and for how long."""

from dmesh_dagster.mesh.settings.base import Settings


class Storing(Settings):
    pass
