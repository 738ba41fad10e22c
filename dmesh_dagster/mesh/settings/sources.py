"""A domain's private sources."""

from dmesh_dagster.mesh.settings.base import Settings


class SourceSettings(Settings):
    path: str
    """A file or a glob, relative to domain.yaml."""
    nulls: tuple[str, ...] = ()
    """Cells that mean null, besides the empty one."""
