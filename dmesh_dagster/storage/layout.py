"""A table's columns and partitions, and writing Parquet files that follow them."""

# pyiceberg's models take field names, though they are typed by their JSON aliases.
# mypy: disable-error-code="call-arg"

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from duckdb import DuckDBPyConnection
from pyiceberg.partitioning import (
    PARTITION_FIELD_ID_START,
    PartitionField,
    PartitionSpec,
    partition_record_value,
)
from pyiceberg.schema import Schema
from pyiceberg.table import update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import parse_transform
from pyiceberg.typedef import Record

from dmesh_dagster.engines.duckdb import one_row
from dmesh_dagster.engines.sql import quote_name, quote_text
from dmesh_dagster.engines.staging import parquet_relation
from dmesh_dagster.storage.schemas import duckdb_type, evolve, field_ids
from dmesh_dagster.storage.versions import StoredColumn

IDENTITY = "identity"
_FILE_SIZE = "256MB"


@dataclass(frozen=True)
class Layout:
    schema: Schema
    spec: PartitionSpec

    @classmethod
    def following(
        cls, metadata: TableMetadata, columns: Mapping[str, str], partitions: Mapping[str, str]
    ) -> "Layout":
        """`columns` gives DuckDB types; `partitions` gives identity or a period, by column."""
        fields = evolve(metadata.schema(), columns, metadata.last_column_id)
        next_id = max(schema.schema_id for schema in metadata.schemas) + 1
        same = (schema for schema in metadata.schemas if schema.fields == fields)
        schema = next(same, Schema(*fields, schema_id=next_id))
        ids = {field.name: field.field_id for field in fields}
        wanted = [(ids[name], name, period) for name, period in partitions.items()]
        return cls(schema, _spec(metadata, wanted))

    @property
    def columns(self) -> tuple[StoredColumn, ...]:
        return tuple(
            StoredColumn(id=field.field_id, name=field.name, type=duckdb_type(field.field_type))
            for field in self.schema.fields
        )

    def can_read(self, before: "Layout") -> bool:
        """Whether files that were written in that layout can stay as they are."""
        ids = {field.name: field.field_id for field in before.schema.fields}
        same_ids = all(ids.get(f.name, f.field_id) == f.field_id for f in self.schema.fields)
        return same_ids and self.spec == before.spec

    def updates(self, metadata: TableMetadata) -> tuple[update.TableUpdate, ...]:
        """What makes this the table's layout."""
        updates: list[update.TableUpdate] = []
        if metadata.schema_by_id(self.schema.schema_id) is None:
            updates.append(update.AddSchemaUpdate(schema=self.schema))
        if self.spec.spec_id not in metadata.specs():
            updates.append(update.AddPartitionSpecUpdate(spec=self.spec))
        if self.schema.schema_id != metadata.current_schema_id:
            updates.append(update.SetCurrentSchemaUpdate(schema_id=self.schema.schema_id))
        if self.spec.spec_id != metadata.default_spec_id:
            updates.append(update.SetDefaultSpecUpdate(spec_id=self.spec.spec_id))
        return tuple(updates)

    def write(self, con: DuckDBPyConnection, query: str, folder: Path) -> list[Path]:
        """Writes the query's rows under `folder`. Each file holds one partition."""
        target = folder / uuid4().hex
        select = [
            f"CAST({quote_name(c.name)} AS {c.type}) AS {quote_name(c.name)}" for c in self.columns
        ]
        # Hashed, since DuckDB names folders after these values.
        keys = {
            f"_partition_{field.field_id}": f"md5(CAST({self._partition(field)} AS VARCHAR))"
            for field in self.spec.fields
        }
        select += [f"{value} AS {name}" for name, value in keys.items()]
        split = f"PARTITION_BY ({', '.join(keys)})" if keys else f"FILE_SIZE_BYTES '{_FILE_SIZE}'"
        con.execute(
            f"COPY (SELECT {', '.join(select)} FROM ({query})) TO {quote_text(str(target))} "
            f"(FORMAT parquet, FIELD_IDS {field_ids(self.schema)}, {split})"
        )
        return sorted(target.rglob("*.parquet"), key=lambda file: (len(file.name), file))

    def partition_of(self, con: DuckDBPyConnection, file: Path) -> Record:
        values = []
        for field in self.spec.fields:
            source = self.schema.find_field(field.source_id)
            query = f"SELECT {quote_name(source.name)} FROM {parquet_relation([file])} LIMIT 1"
            value = partition_record_value(field, one_row(con, query)[0], self.schema)
            values.append(field.transform.transform(source.field_type)(value))
        return Record(*values)

    def _partition(self, field: PartitionField) -> str:
        column = quote_name(self.schema.find_field(field.source_id).name)
        period = str(field.transform)
        return column if period == IDENTITY else f"date_trunc('{period}', {column})"


def _spec(metadata: TableMetadata, wanted: list[tuple[int, str, str]]) -> PartitionSpec:
    known = {
        (field.source_id, str(field.transform)): field
        for spec in metadata.partition_specs
        for field in spec.fields
    }
    first_id = max(metadata.last_partition_id or 0, PARTITION_FIELD_ID_START - 1) + 1
    fields = tuple(
        known.get((source, period))
        or PartitionField(
            source,
            first_id + position,
            parse_transform(period),
            name if period == IDENTITY else f"_{name}_{period}",
        )
        for position, (source, name, period) in enumerate(wanted)
    )
    same = (spec for spec in metadata.partition_specs if spec.fields == fields)
    return next(same, PartitionSpec(*fields, spec_id=max(metadata.specs()) + 1))
