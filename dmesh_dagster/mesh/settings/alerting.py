"""Who is told of an incident, how and when."""

from dmesh_dagster.mesh.settings.base import Settings


class Contact(Settings):
    email: str | None = None
    notify: tuple[str, ...] = ()
    """Apprise URLs."""


class Alerting(Settings):
    pass
