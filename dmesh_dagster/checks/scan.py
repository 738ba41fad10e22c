"""The SQL backend: one scan of a batch for every rule that rows can break.

The scan writes a slim file of marks, with a row for each row of the batch: the values that broke a
rule, and a hash of each unique key. Counts, top values, first places and the reasons on bad rows
come from that file. Only relationships, repeated hashes and rules that tolerate some offenders go
back to the data, and then to their own columns alone.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from dmesh_dagster.checks import keys
from dmesh_dagster.checks.parts import list_cells, select_cells, text_of
from dmesh_dagster.checks.report import ValueCount
from dmesh_dagster.checks.rules import ReferenceRule, RowRule, UniqueRule, ValueRule
from dmesh_dagster.checks.verdict import TOP_VALUES, VALUE_LENGTH, Tally, breaks, tolerates
from dmesh_dagster.engines.batch import Batch, Field
from dmesh_dagster.engines.duckdb import Connection, one_row
from dmesh_dagster.engines.sql import quote_text
from dmesh_dagster.engines.staging import parquet_relation

FAULTS = "temp.main.dmesh_faults"  # rule (its index), pos, text
_SUSPECTS = "temp.main.dmesh_suspects"


class Scan:
    """Holds the table of faults until it is closed."""

    def __init__(
        self, con: Connection, batch: Batch, rules: Sequence[RowRule], folder: Path
    ) -> None:
        self._con, self._batch, self._rules, self._folder = con, batch, rules, folder
        file = folder / "marks.parquet"
        self._marks = parquet_relation([file])
        # Hashes do not compress, and the rest is nearly all null.
        options = "FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0"
        copy = f"COPY ({_marks(batch, rules)}) TO {quote_text(str(file))} ({options})"
        self.rows: int = one_row(con, copy)[0]
        con.execute(
            f"CREATE OR REPLACE TEMP TABLE {FAULTS} AS SELECT fault.rule, pos, fault.text FROM"
            f" (SELECT file_row_number AS pos, unnest(faults) AS fault FROM {self._marks})"
        )

    def close(self) -> None:
        self._con.execute(f"DROP TABLE {FAULTS}; DROP TABLE IF EXISTS {_SUSPECTS}")

    def broken(self) -> dict[int, Tally]:
        """What each broken rule found, by the rule's index."""
        flagged = {}
        for index, rule in enumerate(self._rules):
            if isinstance(rule, ReferenceRule):
                self._record(index, keys.select_orphans(self._batch, rule))
            elif isinstance(rule, UniqueRule):
                self._record_repeats(index, rule)
            elif isinstance(rule, ValueRule) and tolerates(rule):
                flagged[index] = self._count_flags(index, rule)
        recorded = f"SELECT rule, count(DISTINCT pos) FROM {FAULTS} GROUP BY rule"
        counts = flagged | dict(self._con.sql(recorded).fetchall())
        return {
            index: self._tally(index, counts.get(index, 0))
            for index, rule in enumerate(self._rules)
            if breaks(rule, counts.get(index, 0), self.rows)
        }

    def _record(self, index: int, offenders: str) -> None:
        self._con.execute(f"INSERT INTO {FAULTS} SELECT {index}, pos, text FROM ({offenders})")

    def _record_repeats(self, index: int, rule: UniqueRule) -> None:
        if not _hashed(rule):
            self._record(index, keys.select_repeats(self._batch, rule))
            return
        self._con.execute(f"CREATE OR REPLACE TEMP TABLE {_SUSPECTS} (hash UBIGINT)")
        hashes = f"SELECT mark{index} FROM {self._marks} WHERE mark{index} IS NOT NULL"
        suspects = 0
        for lot in keys.repeated_hashes(self._con, hashes, self.rows, self._folder):
            suspects += len(lot)
            self._con.from_arrow(pa.table({"hash": lot})).insert_into(_SUSPECTS)
        if suspects:  # two keys can share a hash, so the keys themselves decide
            self._record(index, keys.select_repeats(self._batch, rule, f"FROM {_SUSPECTS}"))

    def _count_flags(self, index: int, rule: ValueRule) -> int:
        (count,) = one_row(self._con, f"SELECT count(*) FROM {self._marks} WHERE mark{index}")
        if breaks(rule, count, self.rows):
            picks = {"text": text_of, "broken": rule.condition.broken}
            cells = select_cells(self._batch, rule.parts[0], picks)
            self._record(index, f"SELECT * FROM ({cells}) WHERE broken")
        return int(count)

    def _tally(self, index: int, count: int) -> Tally:
        if count == 0:
            return Tally(0)
        top = self._con.sql(
            f"SELECT left(text, {VALUE_LENGTH}), times, sum(1) OVER (), min(first) OVER () FROM"
            f" (SELECT text, count(*) AS times, min(pos) AS first FROM {FAULTS}"
            f" WHERE rule = {index} GROUP BY text) ORDER BY times DESC, first, text"
            f" LIMIT {TOP_VALUES}"
        ).fetchall()
        *_, distinct, first = top[0]
        return Tally(count, first, tuple(ValueCount(*row[:2]) for row in top), distinct)


def _hashed(rule: UniqueRule) -> bool:
    return all(len(part.lineage) == 1 for part in rule.parts)


def _marks(batch: Batch, rules: Sequence[RowRule]) -> str:
    """The query whose result is the file of marks."""
    marks, tests, faults = [], ["false"], ["CAST([] AS STRUCT(rule INTEGER, text VARCHAR)[])"]
    for index, rule in enumerate(rules):
        if isinstance(rule, UniqueRule) and _hashed(rule):
            hash = keys.key_hash([batch.fields[name].value for name in rule.columns])
            marks.append(f"{hash} AS mark{index}")
        elif isinstance(rule, ValueRule):
            test, found = _compile(index, rule, batch.fields[rule.columns[0]])
            if tolerates(rule):
                marks.append(f"{test} AS mark{index}")
            else:
                tests.append(test)
                faults.append(found)
    listed = f"list_filter(flatten([{', '.join(faults)}]), lambda fault: fault IS NOT NULL)"
    marks.append(f"CASE WHEN {' OR '.join(tests)} THEN {listed} END AS faults")
    return f"SELECT {', '.join(marks)} FROM {batch.relation}"


def _compile(index: int, rule: ValueRule, field: Field) -> tuple[str, str]:
    """Whether a row breaks the rule, and the list of its faults."""
    [part], condition = rule.parts, rule.condition

    def fault(cell: Field) -> str:
        found = f"{{'rule': {index}, 'text': {text_of(cell)}}}"
        return f"CASE WHEN {condition.broken(cell)} THEN {found} END"

    if part.flat:
        return condition.broken(field), f"[{fault(field)}]"
    each = partial(list_cells, field, part, as_arrived=condition.as_arrived)
    return f"list_contains({each(condition.broken)}, true)", each(fault)
