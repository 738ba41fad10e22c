"""One Iceberg table: its versions, its files, and the commit that adds a version."""

# pyiceberg's models take field names, though they are typed by their JSON aliases.
# mypy: disable-error-code="call-arg"

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from secrets import randbits
from uuid import uuid4

from duckdb import DuckDBPyConnection
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.io.pyarrow import PyArrowFileIO, parquet_file_to_data_file
from pyiceberg.manifest import DataFile, ManifestEntry
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from sqlalchemy.exc import IntegrityError

from dmesh_dagster.engines.duckdb import one_row
from dmesh_dagster.engines.sql import quote_text
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.settings.engine import STAGING
from dmesh_dagster.storage.catalog import local_path
from dmesh_dagster.storage.disk import move_into_place
from dmesh_dagster.storage.faults import readable
from dmesh_dagster.storage.folders import absent
from dmesh_dagster.storage.layout import Layout
from dmesh_dagster.storage.snapshots import NextSnapshot, live_manifests, with_fields
from dmesh_dagster.storage.tombstones import TOMBSTONES
from dmesh_dagster.storage.versions import FORMAT, Contents, Publication, Version, require_format

_VERSION = "dmesh.version"  # in a snapshot's summary
_CONTRACT = "dmesh.contract."  # with a digest, the table property that holds its text
_FORMAT = "dmesh.format"  # a table property, since workers share tables and not homes
_PROPERTIES = {
    _FORMAT: str(FORMAT),
    "format-version": "2",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "3",
}


@dataclass(frozen=True)
class Tables:
    catalog: Catalog
    warehouse: str

    @cached_property
    def io(self) -> PyArrowFileIO:
        return PyArrowFileIO(self.catalog.properties)

    def open(self, key: str) -> "StoredTable":
        return StoredTable(self, key)

    def keys(self) -> list[str]:
        """A catalog that others share also holds their tables, which are left out."""
        spaces = (space for space in self.catalog.list_namespaces() if space != (STAGING,))
        keys = (".".join(name) for space in spaces for name in self.catalog.list_tables(space))
        return [key for key in keys if not self.is_foreign(key)]

    def is_foreign(self, key: str) -> bool:
        try:
            return self.open(key).is_foreign
        except DmeshError:  # whoever opens it next reports that
            return False

    def create_namespace(self, name: str) -> None:
        with suppress(IntegrityError):  # another load made it at the same moment
            location = {"location": f"{self.warehouse}/{name}"}
            self.catalog.create_namespace_if_not_exists(name, location)

    def location(self, key: str) -> str:
        return "/".join((self.warehouse, *key.split(".")))


class StoredTable:
    """As it was when it was opened, plus its own commits. It is created by its first write."""

    def __init__(self, tables: Tables, key: str) -> None:
        self.key = key
        self._tables = tables
        self._entries: dict[int, dict[str, ManifestEntry]] = {}
        self._table: Table | None = None
        self.versions: list[Version] = []  # oldest first
        with suppress(NoSuchTableError), readable(key):
            self._table = tables.catalog.load_table(key)
            require_known_format(key, self._table.metadata)
            self._list_versions()

    @property
    def current(self) -> Version | None:
        """The newest that dmesh wrote. What another writer committed was never checked."""
        return self.versions[-1] if self.versions else None

    @property
    def is_foreign(self) -> bool:
        return self._table is not None and not is_ours(self._table.metadata)

    @property
    def iceberg(self) -> Table:
        if self._table is None:
            catalog = self._tables.catalog
            self._tables.create_namespace(self.key.partition(".")[0])
            location = self._tables.location(self.key)
            self._table = catalog.create_table(self.key, Schema(), location, properties=_PROPERTIES)
        return self._table

    def files(self, version: Version | None) -> list[DataFile]:
        entries = self._live(self._snapshot(version)) if version else {}
        return [entry.data_file for entry in entries.values()]

    def files_at_head(self) -> list[DataFile]:
        """Whoever wrote them."""
        return [entry.data_file for entry in self._live(self.iceberg.current_snapshot()).values()]

    def missing(self, version: Version) -> list[str]:
        paths = [file.file_path for file in self.files(version)]
        paths += filter(None, [self.tombstones_of(version)])
        return absent(self._tables.io, paths)

    def tombstones_of(self, version: Version) -> str | None:
        return version.tombstones and self._tombstone_file(version.tombstones)

    def publication(self, version: Version) -> Publication:
        files = tuple(map(path_of, self.files(version)))
        tombstones = self.tombstones_of(version)
        contents = Contents(
            columns=self.layout_of(version).columns,
            files=files,
            tombstones=tombstones and tombstones.removeprefix("file://"),
        )
        contract = self.iceberg.properties[_CONTRACT + version.contract_digest]
        return Publication(version=version, contract=contract, contents=contents)

    def layout_of(self, version: Version) -> Layout:
        schema = self.iceberg.schemas()[self._snapshot(version).schema_id or 0]
        spec_id = next((file.spec_id for file in self.files(version)), 0)
        return Layout(schema, self.iceberg.specs()[spec_id])

    def layout_for(self, columns: Mapping[str, str], partitions: Mapping[str, str]) -> Layout:
        return Layout.following(self.iceberg.metadata, columns, partitions)

    def write(
        self, con: DuckDBPyConnection, query: str, layout: Layout, scratch: Path
    ) -> list[DataFile]:
        """Puts the query's rows in the table's folder, where nothing reads them until a commit."""
        table = self.iceberg
        # Unpartitioned, or pyiceberg would infer partitions from bounds that can be cut short.
        metadata = table.metadata.model_copy(
            update={
                "schemas": [layout.schema],
                "current_schema_id": layout.schema.schema_id,
                "partition_specs": [PartitionSpec()],
                "default_spec_id": 0,
            }
        )
        files = []
        for draft in layout.write(con, query, scratch):
            location = f"{table.location()}/data/{uuid4().hex}.parquet"
            described = parquet_file_to_data_file(table.io, metadata, str(draft))
            if described.record_count:
                partition = layout.partition_of(con, draft)
                files.append(with_fields(described, file_path=location, partition=partition))
                files[-1].spec_id = layout.spec.spec_id
                self._store(draft, location)
        return files

    def write_tombstones(self, con: DuckDBPyConnection, query: str, scratch: Path) -> str | None:
        """Returns the name for a version to hold, or None if the query has no rows."""
        draft = scratch / f"{uuid4().hex}.parquet"
        if one_row(con, f"COPY ({query}) TO {quote_text(str(draft))} (FORMAT parquet)") == (0,):
            return None
        self._store(draft, self._tombstone_file(draft.name))
        return draft.name

    def commit(
        self,
        version: Version,
        contract: str,
        layout: Layout,
        files: Sequence[DataFile],
        expire: Collection[Version] = (),
    ) -> None:
        """One atomic step, after which the table holds exactly `files`."""
        summary = {_VERSION: version.model_dump_json()}
        same_rows = version.action in ("compaction", "marking")
        snapshot = self._next(layout, version.snapshot_id).write(
            files, summary, same_rows=same_rows
        )
        self._apply(
            *layout.updates(self.iceberg.metadata),
            *_head(snapshot),
            *self._removal(expire),
            update.SetPropertiesUpdate(updates={_CONTRACT + version.contract_digest: contract}),
        )

    def replace_files(self, layout: Layout, files: Sequence[DataFile]) -> None:
        """For a staging table, which has no versions."""
        snapshot = self._next(layout, randbits(63)).write(files, {}, same_rows=False)
        self._apply(*layout.updates(self.iceberg.metadata), *_head(snapshot))

    def reshape(self, layout: Layout, properties: dict[str, str]) -> None:
        changes = layout.updates(self.iceberg.metadata)
        self._apply(*changes, update.SetPropertiesUpdate(updates=properties))

    def expire(self, versions: Collection[Version]) -> None:
        if versions:
            self._apply(*self._removal(versions))

    def _tombstone_file(self, name: str) -> str:
        return f"{self.iceberg.location()}/{TOMBSTONES}/{name}"

    def _removal(self, versions: Collection[Version]) -> Iterator[update.TableUpdate]:
        if versions:
            yield update.RemoveSnapshotsUpdate(snapshot_ids=[each.snapshot_id for each in versions])
        kept = {each.contract_digest for each in self.versions if each not in versions}
        if unused := {each.contract_digest for each in versions} - kept:
            yield update.RemovePropertiesUpdate(removals=[_CONTRACT + each for each in unused])

    def _next(self, layout: Layout, snapshot_id: int) -> NextSnapshot:
        table = self.iceberg
        live = self._live(table.current_snapshot())
        return NextSnapshot(table.io, table.metadata, live, layout, snapshot_id)

    def _apply(self, *updates: update.TableUpdate) -> None:
        table = self.iceberg
        unmoved = update.AssertRefSnapshotId(
            ref="main", snapshot_id=table.metadata.current_snapshot_id
        )
        try:
            table._do_commit(
                updates, (update.AssertTableUUID(uuid=table.metadata.table_uuid), unmoved)
            )
        except CommitFailedException:
            raise DmeshError(
                f"Another writer changed {self.key} during this commit, which was given up.",
                fix="Run it again.",
            ) from None
        self._list_versions()

    def _list_versions(self) -> None:
        summaries = (snapshot.summary for snapshot in self.iceberg.snapshots())
        texts = (summary[_VERSION] for summary in summaries if summary)
        versions = (Version.model_validate_json(text) for text in texts if text)
        self.versions = sorted(versions, key=lambda version: version.number)

    def _snapshot(self, version: Version) -> Snapshot:
        snapshot = self.iceberg.snapshot_by_id(version.snapshot_id)
        if snapshot is None:
            raise DmeshError(f"Version {version.number} of {self.key} is no longer kept.")
        return snapshot

    def _live(self, snapshot: Snapshot | None) -> dict[str, ManifestEntry]:
        if snapshot is None:
            return {}
        if snapshot.snapshot_id not in self._entries:
            io = self.iceberg.io
            with readable(self.key):
                listed = [each.fetch_manifest_entry(io) for each in live_manifests(io, snapshot)]
            entries = {entry.data_file.file_path: entry for each in listed for entry in each}
            self._entries[snapshot.snapshot_id] = entries
        return self._entries[snapshot.snapshot_id]

    def _store(self, draft: Path, location: str) -> None:
        if path := local_path(location):
            move_into_place(draft, path)
            return
        with draft.open("rb") as source, self.iceberg.io.new_output(location).create() as target:
            shutil.copyfileobj(source, target)


def is_ours(metadata: TableMetadata) -> bool:
    return any(name.startswith("dmesh.") for name in metadata.properties)


def require_known_format(key: str, metadata: TableMetadata) -> None:
    require_format(metadata.properties.get(_FORMAT, FORMAT), key)


def path_of(file: DataFile) -> str:
    """As DuckDB knows it."""
    return file.file_path.removeprefix("file://")


def _head(snapshot: Snapshot) -> list[update.TableUpdate]:
    main = {"ref_name": "main", "type": SnapshotRefType.BRANCH, "snapshot_id": snapshot.snapshot_id}
    return [
        update.AddSnapshotUpdate(snapshot=snapshot),
        update.SetSnapshotRefUpdate.model_validate(main),
    ]
