"""The pandera schema: the one executable form of a contract's table."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import pandas as pd
import pandera.pandas as pa
from pandera.backends.base import BaseSchemaBackend
from pandera.config import ValidationDepth, config_context

from dmesh_dagster.checks.conditions import IS_NULL
from dmesh_dagster.checks.frames import check_frame, frame_run
from dmesh_dagster.checks.rulebook import Rulebook, write_rulebook
from dmesh_dagster.checks.rules import RowRule, Rule, Target, UniqueRule, ValueRule
from dmesh_dagster.contracts.findings import Severity, Unenforced
from dmesh_dagster.contracts.model import Contract, Table


class ContractSchema(pa.DataFrameSchema):
    """A DataFrameSchema that pandera's environment variables cannot switch off.

    Its columns have no dtype: a value is checked against the contract's type, and never coerced.
    """

    def validate(self, check_obj: pd.DataFrame, *args: Any, **kwargs: Any) -> pd.DataFrame:
        everything = ValidationDepth.SCHEMA_AND_DATA
        with config_context(validation_enabled=True, validation_depth=everything), frame_run():
            return super().validate(check_obj, *args, **kwargs)

    @classmethod
    def get_backend(cls, check_obj: Any = None, check_type: Any = None) -> BaseSchemaBackend:
        return pa.DataFrameSchema.get_backend(check_obj, check_type)  # they are found by class

    @property
    def unenforced(self) -> tuple[Unenforced, ...]:
        """The contract's rules that this schema does not check."""
        return tuple((self.metadata or {})["unenforced"])

    def rulebook(self) -> Rulebook:
        """What the SQL backend compiles."""
        return Rulebook(tuple(self._rules()), self.unenforced)

    def _rules(self) -> Iterator[Rule]:
        for column in self.columns.values():
            if not column.nullable:
                yield column.metadata["required"]
            yield from (check.statistics["rule"] for check in column.checks)
        yield from (check.statistics["rule"] for check in self.checks)


def build_schema(
    contract: Contract,
    table: Table,
    *,
    now: datetime | None = None,
    targets: Mapping[int, Target] = {},
    freshness: bool = False,
) -> ContractSchema:
    """`now` is the time that rules see; freshness is checked only at a given time."""
    rulebook = write_rulebook(contract, table, targets, now if freshness else None)
    checks: dict[str | None, list[pa.Check]] = {column.name: [] for column in table.columns}
    checks[None], required = [], {}
    for rule in rulebook.rules:
        owner = _column_of(rule)
        if owner and _is_required(rule):
            required[owner] = rule
        else:
            checks[owner].append(_check(rule, table, now))
    columns = {
        column.name: pa.Column(
            checks=checks[column.name],
            nullable=column.name not in required,
            description=column.description,
            metadata={"required": required.get(column.name)},
        )
        for column in table.columns
    }
    return ContractSchema(
        columns,
        checks=checks[None],
        name=table.name,
        description=table.description,
        unique_column_names=True,
        metadata={"unenforced": rulebook.unenforced},
    )


def _column_of(rule: Rule) -> str | None:
    """The one column that is enough to check the rule."""
    if isinstance(rule, ValueRule | UniqueRule) and len({*rule.columns}) == 1:
        return rule.columns[0]
    return None


def _is_required(rule: Rule) -> bool:
    """pandera has its own way to say this of a whole column."""
    return (
        isinstance(rule, ValueRule)
        and rule.condition is IS_NULL
        and not rule.thresholds
        and not rule.parts[0].inner
    )


def _check(rule: Rule, table: Table, now: datetime | None) -> pa.Check:
    complaint = f": {rule.label} is {rule.complaint}" if isinstance(rule, RowRule) else ""
    return pa.Check(
        lambda data: check_frame(rule, table, now, data),
        name=rule.name,
        error=f"{rule.name} ({rule.place}){complaint}",
        ignore_na=False,
        raise_warning=rule.severity is not Severity.ERROR,
        statistics={"rule": rule},
    )
