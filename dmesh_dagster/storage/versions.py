"""What is known of one version of a table. Each Iceberg snapshot carries its own."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

Action = Literal["load", "release", "rollback", "compaction", "deletion", "marking"]

# Every row says when it was read, when it was published, and by which version.
INGESTED_AT, PUBLISHED_AT, VERSION = STAMPS = ("_ingested_at", "_published_at", "_version")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Version(_Record):
    table: str
    number: int  # from 1
    snapshot_id: int
    action: Action
    committed_at: datetime
    published_at: datetime  # of its newest batch: a rollback or compaction does not renew it
    run_id: str | None = None
    contract_version: str
    contract_file: str  # relative to the contracts folder
    contract_table: str  # its name in the contract
    contract_digest: str
    contract_since: int  # the first version that was judged by this contract
    rows: int = 0
    origin: int  # the number of the load that gave it its rows
    previous: int | None = None  # the origin of the version that that load replaced
    cursor: dict[str, str] = {}  # the highest value loaded, by the column that it is in
    marks: dict[str, str] = {}  # such as degraded or provisional, each with its reason
    source_figures: dict[str, str] = {}  # for reconciliation, read in the load's own snapshot
    restated: tuple[str, ...] = ()  # published periods that it changed
    reason: str | None = None  # given by the person who asked for it
    # The version that added each column that older rows lack.
    added_columns: dict[str, int] = {}


class StoredColumn(_Record):
    id: int  # Iceberg's field id, which is what data files are read by
    name: str
    type: str  # in DuckDB


class Contents(_Record):
    """All that is needed to read a version without Iceberg."""

    columns: tuple[StoredColumn, ...]
    files: tuple[str, ...]

    @property
    def declared(self) -> tuple[StoredColumn, ...]:
        return tuple(column for column in self.columns if column.name not in STAMPS)


class Publication(_Record):
    version: Version
    contract: str  # its text
    contents: Contents


def digest(text: str, length: int = 32) -> str:
    """It is stored and is part of addresses, so it must never change."""
    return hashlib.sha256(text.encode()).hexdigest()[:length]
