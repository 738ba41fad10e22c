"""The current version of each table: a copy of what Iceberg holds, which is quick to read."""

from collections.abc import Collection

from sqlalchemy import Column, Connection, Table, Text, select

from dmesh_dagster.storage.state.schema import metadata, upsert
from dmesh_dagster.storage.versions import Contents, Version

published = Table(
    "published",
    metadata,
    Column("table_name", Text, primary_key=True),
    Column("version", Text, nullable=False),
    Column("contract", Text, nullable=False),
    Column("contents", Text, nullable=False),
)


def versions(connection: Connection, keys: Collection[str] | None = None) -> dict[str, Version]:
    query = select(published.c.table_name, published.c.version)
    if keys is not None:
        query = query.where(published.c.table_name.in_(list(keys)))
    return {key: Version.model_validate_json(text) for key, text in connection.execute(query)}


def contents(connection: Connection, key: str) -> Contents | None:
    text = connection.scalar(select(published.c.contents).where(published.c.table_name == key))
    return Contents.model_validate_json(text) if text else None


def contract_text(connection: Connection, key: str) -> str | None:
    return connection.scalar(select(published.c.contract).where(published.c.table_name == key))


def save(connection: Connection, version: Version, contract: str, stored: Contents) -> None:
    row = {
        "table_name": version.table,
        "version": version.model_dump_json(),
        "contract": contract,
        "contents": stored.model_dump_json(),
    }
    upsert(connection, published, row)
