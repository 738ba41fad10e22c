"""The condition for each key of `logicalTypeOptions`."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from dmesh_dagster.checks.conditions import Condition, matching
from dmesh_dagster.checks.formats import FORMATS
from dmesh_dagster.checks.literals import comparable, is_float, literal, on_scale, show
from dmesh_dagster.contracts.model import DataType, Kind, Limit, Scalar
from dmesh_dagster.engines.batch import Field

NORM_TOLERANCE = 0.01  # rounding to bfloat16 moves a unit vector's length by up to 0.4%
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": operator.ne,
}


def bound(sign: str, words: str, limit: Scalar, type: DataType) -> Condition:
    typed = comparable(limit, type)
    rounded = literal(on_scale(typed, type, upward=sign in ("<", ">=")))
    return Condition(
        words.format(show(limit)),
        lambda value: f"{value} {sign} {rounded}",
        lambda value: bool(_COMPARISONS[sign](value, typed)),
    )


def _length(sign: str, words: str, limit: Scalar, type: DataType) -> Condition:
    # Counting characters is slow, and a text has at most as many characters as bytes.
    quick = f"strlen({{}}) > {limit} AND " if sign == ">" else ""
    return Condition(
        words.format(limit),
        lambda text: f"{quick.format(text)}length({text}) {sign} {limit}",
        lambda text: bool(_COMPARISONS[sign](len(text), limit)),
    )


def _size(sign: str, words: str, limit: Scalar, type: DataType) -> Condition:
    def count(cell: Field) -> str:
        if type.kind is not Kind.OBJECT:
            return f"{'cardinality' if type.kind is Kind.MAP else 'array_length'}({cell.value})"
        # An absent key is a null, so a null is no property.
        members = f"map_values(CAST({cell.value} AS MAP(VARCHAR, JSON)))"
        return f"len(list_filter({members}, lambda __member: json_type(__member) <> 'NULL'))"

    sized = bound(sign, words, limit, DataType(kind=Kind.INTEGER))
    return replace(sized, subject=count, as_arrived=type.kind is Kind.OBJECT)


def _multiple_of(limit: Scalar, type: DataType) -> Condition:
    step = Fraction(Decimal(str(limit)))
    complaint = f"not a multiple of {show(limit)}"

    def python(value: Any) -> bool:
        return Fraction(Decimal(value)) % step != 0

    if not is_float(type):
        scale = type.scale or 0
        nearest = Decimal(f"{(step * 10**scale).numerator}e-{scale}")  # that the column can hold
        return Condition(complaint, lambda value: f"{value} % {nearest:f} <> 0", python)

    # A float stands for the shortest decimal that reads back as it: 0.3 is three tenths.
    scale = next(digits for digits in range(400) if (step * 10**digits).denominator == 1)
    odd_part = step.numerator // math.gcd(step.numerator, 10**38)

    def sql(text: str) -> str:
        exact = f"TRY_CAST({text} AS DECIMAL(38, {min(scale, 37)}))"
        digits = f"CAST(replace(split_part(lower({text}), 'e', 1), '.', '') AS DECIMAL(38, 0))"
        return (
            f"CASE WHEN {exact} IS NULL THEN {digits} % {odd_part} <> 0"  # too large for a decimal
            f" ELSE CAST(CAST({exact} AS VARCHAR) AS DOUBLE) <> CAST({text} AS DOUBLE)"
            f" OR {exact} % {show(limit)} <> 0 END"
        )

    return Condition(complaint, sql, python, lambda cell: f"CAST({cell.value} AS VARCHAR)")


def _format(name: Scalar, type: DataType) -> Condition:
    whole_text = matching(f"^(?:{FORMATS[str(name)]})$", type)
    return replace(whole_text, complaint=f"not in the format {name}")


_UNIQUE_ITEMS = Condition(
    "a list with a repeated item",
    lambda items: f"list_unique({items}) < list_count({items})",
    lambda items: len({*items} - {None}) < len(items) - items.count(None),
    lambda cell: f"CAST({cell.value} AS VARCHAR[])",
)
_NORMALIZED = Condition(
    "not of length 1",
    lambda items: f"abs(sqrt(list_dot_product({items}, {items})) - 1) > {NORM_TOLERANCE}",
    lambda items: abs(math.hypot(*items) - 1) > NORM_TOLERANCE,
    lambda cell: (
        f"list_filter(TRY_CAST({cell.value} AS DOUBLE[]), lambda __item: __item IS NOT NULL)"
    ),
)

LIMITS: dict[Limit, Callable[[Scalar, DataType], Condition]] = {
    Limit.MINIMUM: partial(bound, "<", "below the minimum of {}"),
    Limit.MAXIMUM: partial(bound, ">", "above the maximum of {}"),
    Limit.EXCLUSIVE_MINIMUM: partial(bound, "<=", "not above {}"),
    Limit.EXCLUSIVE_MAXIMUM: partial(bound, ">=", "not below {}"),
    Limit.MULTIPLE_OF: _multiple_of,
    Limit.MIN_LENGTH: partial(_length, "<", "under the minimum length of {}"),
    Limit.MAX_LENGTH: partial(_length, ">", "over the maximum length of {}"),
    Limit.PATTERN: lambda pattern, type: matching(str(pattern), type),
    Limit.FORMAT: _format,
    Limit.MIN_ITEMS: partial(_size, "<", "under the minimum size of {}"),
    Limit.MAX_ITEMS: partial(_size, ">", "over the maximum size of {}"),
    Limit.UNIQUE_ITEMS: lambda *_: _UNIQUE_ITEMS,
    Limit.MIN_PROPERTIES: partial(_size, "<", "under the minimum size of {}"),
    Limit.MAX_PROPERTIES: partial(_size, ">", "over the maximum size of {}"),
    Limit.DIMENSIONS: partial(_size, "<>", "not of {} dimensions"),
    Limit.NORMALIZED: lambda *_: _NORMALIZED,
}
