"""The SQL backend: one scan of a batch for every rule that rows can break.

The scan's result streams to disk, so memory does not grow with the table. Counts, top values,
first places and the reasons on bad rows all come from its faults. Only relationships, repeated
hashes and broken rules with a tolerance go back to the data, and then to their own columns alone.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dmesh_dagster.checks.bad_rows import save_bad_rows
from dmesh_dagster.checks.compiler import compile_scan, is_flagged, is_hashed
from dmesh_dagster.checks.hashes import Hashes, HashFile
from dmesh_dagster.checks.keys import select_orphans, select_repeats
from dmesh_dagster.checks.parts import select_cells, text_of
from dmesh_dagster.checks.rules import ReferenceRule, RowRule, UniqueRule, ValueRule
from dmesh_dagster.checks.tallies import tally
from dmesh_dagster.checks.verdict import Tally, breaks
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.duckdb import Connection, one_row
from dmesh_dagster.engines.staging import parquet_relation

_FAULTS = "temp.main.dmesh_faults"
_FAULT = pa.schema({"rule": pa.int32(), "pos": pa.int64(), "text": pa.string()})
_SUSPECTS = "temp.main.dmesh_suspects"
_HASH = pa.schema({"hash": pa.uint64()})
_ROWS_AT_ONCE = 1 << 17


class Scan:
    """Holds the table of faults until it is closed. A rule goes by its index in `rules`."""

    def __init__(
        self, con: Connection, batch: Batch, rules: Sequence[RowRule], folder: Path
    ) -> None:
        self._con, self._batch, self._rules = con, batch, rules
        self.rows = 0
        self._flagged = {index: 0 for index, rule in enumerate(rules) if is_flagged(rule)}
        self._hashes = {
            index: HashFile(folder / f"hashes{index}")
            for index, rule in enumerate(rules)
            if is_hashed(rule)
        }
        file = folder / "faults.parquet"
        with pq.ParquetWriter(file, _FAULT) as writer:
            for lot in _stream(con, compile_scan(batch, rules)):
                self._take(lot, writer)
        con.execute(f"CREATE OR REPLACE TEMP TABLE {_FAULTS} AS FROM {parquet_relation([file])}")

    def _take(self, lot: pa.RecordBatch, writer: pq.ParquetWriter) -> None:
        for index in self._flagged:
            self._flagged[index] += lot[f"mark{index}"].true_count
        for index, hashes in self._hashes.items():
            hashes.add(cast(Hashes, np.from_dlpack(lot[f"mark{index}"].drop_null())))
        if len(faults := lot["faults"].flatten()):
            positions = _to_arrow(np.from_dlpack(pc.list_parent_indices(lot["faults"])) + self.rows)
            writer.write(
                pa.table([faults.field("rule"), positions, faults.field("text")], _FAULT.names)
            )
        self.rows += len(lot)

    def close(self) -> None:
        self._con.execute(f"DROP TABLE {_FAULTS}; DROP TABLE IF EXISTS {_SUSPECTS}")

    def marked(self) -> list[RowRule]:
        """The rules that the scan itself found values against."""
        indexes = self._con.sql(f"SELECT DISTINCT rule FROM {_FAULTS}").fetchall()
        return [self._rules[index] for (index,) in indexes]

    def broken(self) -> dict[RowRule, Tally]:
        """What each broken rule found."""
        for index, rule in enumerate(self._rules):
            if offenders := self._second_look(index, rule):
                self._con.execute(
                    f"INSERT INTO {_FAULTS} SELECT {index}, pos, text FROM ({offenders})"
                )
        recorded = f"SELECT rule, count(DISTINCT pos) FROM {_FAULTS} GROUP BY rule"
        counts = self._flagged | dict(self._con.sql(recorded).fetchall())
        return {
            rule: self._tally(index, counts.get(index, 0))
            for index, rule in enumerate(self._rules)
            if breaks(rule, counts.get(index, 0), self.rows)
        }

    def save_bad_rows(self, rules: Sequence[RowRule], file: Path) -> None:
        indexed = {self._rules.index(rule): rule for rule in rules}
        save_bad_rows(self._con, self._batch, _FAULTS, indexed, file)

    def _second_look(self, index: int, rule: RowRule) -> str | None:
        """A query for the offenders that the scan could not name, if there may be any."""
        if isinstance(rule, ReferenceRule):
            return select_orphans(self._batch, rule)
        if isinstance(rule, UniqueRule):
            return self._repeats(index, rule)
        count = self._flagged.get(index)
        if isinstance(rule, ValueRule) and count and breaks(rule, count, self.rows):
            picks = {"text": text_of, "broken": rule.condition.broken}
            return f"FROM ({select_cells(self._batch, rule.parts[0], picks)}) WHERE broken"
        return None

    def _repeats(self, index: int, rule: UniqueRule) -> str | None:
        if index not in self._hashes:
            return select_repeats(self._batch, rule)
        lots = (pa.record_batch([_to_arrow(lot)], _HASH) for lot in self._hashes[index].repeated())
        self._con.execute(f"CREATE OR REPLACE TEMP TABLE {_SUSPECTS} (hash UBIGINT)")
        self._con.from_arrow(pa.RecordBatchReader.from_batches(_HASH, lots)).insert_into(_SUSPECTS)
        (suspected,) = one_row(self._con, f"SELECT count(*) FROM {_SUSPECTS}")
        # Two keys can share a hash, so the keys themselves decide.
        return select_repeats(self._batch, rule, f"FROM {_SUSPECTS}") if suspected else None

    def _tally(self, index: int, count: int) -> Tally:
        offenders = f"FROM {_FAULTS} WHERE rule = {index}"
        return tally(count, offenders, lambda query: self._con.sql(query).fetchall())


def _to_arrow(numbers: NDArray[Any]) -> pa.Array:
    """`pa.array`, like `to_numpy`, would spend half a second importing pandas."""
    type = pa.from_numpy_dtype(numbers.dtype)
    return pa.Array.from_buffers(type, len(numbers), [None, pa.py_buffer(numbers)])


def _stream(con: Connection, query: str) -> Iterator[pa.RecordBatch]:
    try:
        yield from con.sql(query).to_arrow_reader(_ROWS_AT_ONCE)
    except OSError as error:
        # Arrow passes on only the text of an error that comes after the first rows.
        out_of_memory = str(error).startswith("Out of Memory")
        kind = duckdb.OutOfMemoryException if out_of_memory else duckdb.InvalidInputException
        raise kind(str(error)) from None
