"""What the mesh reports about itself: costs, and lineage events."""

from decimal import Decimal

from pydantic import Field

from dmesh_dagster.mesh.settings.base import Settings


class Costs(Settings):
    currency: str = "USD"
    storage_gb_month: Decimal | None = Field(default=None, ge=0)
    """The price of keeping a gigabyte for a month."""
    compute_hour: Decimal | None = Field(default=None, ge=0)
    """The price of an hour of building and checking."""


class OpenLineage(Settings):
    url: str
    """Where the collector takes events, such as https://marquez.example.com/api/v1/lineage."""
    api_key: str | None = None
    """Sent as a bearer token."""
    namespace: str | None = None
    """Of jobs and tables. The default is the mesh's name."""
