"""How a domain builds its products."""

from typing import Literal

from pydantic import Field

from dmesh_dagster.mesh.settings.base import Settings
from dmesh_dagster.mesh.settings.monitoring import Monitoring


class ProductSettings(Settings):
    source: str | None = Field(default=None, alias="from")
    """The source to load. Without it, the .sql or .py file of the product's name builds it."""
    inputs: tuple[str, ...] = ()
    """What a .py product reads: tables, and source.<name>."""
    mode: Literal["replace"] = "replace"
    """What a batch does to the published table."""
    schedule: str | None = None
    """A cron expression, in UTC."""
    allow_empty: bool = False
    """Whether an empty batch may replace a table that has rows."""
    monitoring: Monitoring = Monitoring()
    """How the contract's SLAs are measured."""
