"""Compiles a schema's rules to the one query that scans a batch.

The query gives a slim row for each row of the batch:

- `faults`: the values that broke a rule, each with the rule's index. NULL in a good row.
- `mark<index>`: the hash of a unique key, or whether the row offends a rule that tolerates some.
"""

from collections.abc import Sequence
from functools import partial

from dmesh_dagster.checks.keys import key_hash
from dmesh_dagster.checks.parts import list_cells, text_of
from dmesh_dagster.checks.rules import RowRule, UniqueRule, ValueRule
from dmesh_dagster.checks.verdict import tolerates
from dmesh_dagster.engines.batch import Batch, Field


def is_hashed(rule: RowRule) -> bool:
    return isinstance(rule, UniqueRule) and all(len(part.lineage) == 1 for part in rule.parts)


def is_flagged(rule: RowRule) -> bool:
    """Its offenders may be most of the table, so they are only counted until it breaks."""
    return isinstance(rule, ValueRule) and tolerates(rule)


def compile_scan(batch: Batch, rules: Sequence[RowRule]) -> str:
    marks, tests, nested = [], ["false"], []
    flat = ["CAST(NULL AS STRUCT(rule INTEGER, text VARCHAR))"]
    for index, rule in enumerate(rules):
        fields = [batch.fields[name] for name in rule.columns]
        if is_hashed(rule):
            marks.append(f"{key_hash([field.value for field in fields])} AS mark{index}")
        if not isinstance(rule, ValueRule) or (rule.name == "type" and fields[0].exact):
            continue
        [part], [field], condition = rule.parts, fields, rule.condition
        cells = partial(list_cells, field, part, as_arrived=condition.as_arrived)
        broken = (
            condition.broken(field)
            if part.flat
            else f"list_contains({cells(condition.broken)}, true)"
        )
        if is_flagged(rule):
            marks.append(f"{broken} AS mark{index}")
            continue
        tests.append(broken)
        if part.flat:
            flat.append(_fault(index, rule, field))
        else:
            nested.append(cells(partial(_fault, index, rule)))
    found = f"[{', '.join(flat)}]"
    found = f"list_concat({found}, {', '.join(nested)})" if nested else found
    faults = f"list_filter({found}, lambda fault: fault IS NOT NULL)"
    marks.append(f"CASE WHEN {' OR '.join(tests)} THEN {faults} END AS faults")
    return f"SELECT {', '.join(marks)} FROM {batch.relation}"


def _fault(index: int, rule: ValueRule, cell: Field) -> str:
    found = f"{{'rule': {index}, 'text': {text_of(cell)}}}"
    return f"CASE WHEN {rule.condition.broken(cell)} THEN {found} END"
