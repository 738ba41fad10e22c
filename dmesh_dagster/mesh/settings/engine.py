"""What runs the SQL: DuckDB in the process, unless a Trino cluster is named."""

from dmesh_dagster.mesh.settings.base import Settings

STAGING = "dmesh_staging"  # the schema of batches that wait for their verdict


class TrinoSettings(Settings):
    url: str
    """The coordinator, such as https://trino.example.com."""
    user: str = "dmesh"
    """The pipeline's own user, which alone may write."""
    password: str | None = None
    """Keep it in a ${VARIABLE}. It is sent only over https."""
    catalog: str = "mesh"
    """What Trino calls the Iceberg catalog that `storage.catalog` names."""
    ca_file: str | None = None
    """The whole path of the certificates to trust, where the system's are not enough."""
    access_rules: str | None = None
    """The file of access rules that Trino reads, relative to mesh.yaml. dmesh keeps it current."""


class Engine(Settings):
    trino: TrinoSettings | None = None
