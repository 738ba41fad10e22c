"""What makes one value wrong, said three ways: in SQL, in Python and in words."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cache, partial
from typing import Any

import re2  # type: ignore[import-untyped]

from dmesh_dagster.checks.formats import FORMATS
from dmesh_dagster.checks.literals import comparable, is_float, literal, on_scale, show
from dmesh_dagster.checks.parts import Pick, misfit, text_of
from dmesh_dagster.checks.shortcuts import surely_matches
from dmesh_dagster.contracts.model import DataType, Kind, Limit, QualityRule, Scalar
from dmesh_dagster.contracts.patterns import to_re2
from dmesh_dagster.engines.batch import Field
from dmesh_dagster.engines.sql import quote_text

NORM_TOLERANCE = 0.01  # rounding to bfloat16 moves a unit vector's length by up to 0.4%


@dataclass(frozen=True)
class Condition:
    complaint: str  # completes "the value is ..."
    sql: Callable[[str], str]  # given the subject, whether it is wrong; NULL means that it is not
    python: Callable[[Any], bool]  # the same, and never given None
    subject: Pick = lambda cell: cell.value  # NULL for a null, and for a value of the wrong type
    counts_nulls: bool = False
    as_arrived: bool = False  # needs the keys of an object that the contract does not declare
    allowed: tuple[str, ...] = ()
    in_scan: Callable[[str], str] | None = None  # stands in for `sql`, which Trino must run too

    def broken(self, cell: Field) -> str:
        return self._broken(cell, self.sql)

    def broken_in_scan(self, cell: Field) -> str:
        """The same verdict, in the form that suits DuckDB's scan."""
        return self._broken(cell, self.in_scan or self.sql)

    def _broken(self, cell: Field, sql: Callable[[str], str]) -> str:
        wrong = sql(self.subject(cell))
        return f"({cell.raw} IS NULL OR {wrong})" if self.counts_nulls else f"({wrong})"


IS_NULL = Condition("empty", lambda _: "false", lambda _: False, lambda _: "NULL", True)


def of_type(type: DataType) -> Condition:
    name = type.physical if type.kind is Kind.NUMBER and type.physical else type.kind.value
    if type.kind is Kind.INTEGER and type.bits:
        name = f"{type.bits}-bit {'' if type.signed else 'unsigned '}integer"
    elif type.kind is Kind.INTEGER and type.precision:
        name = f"integer of up to {type.precision} digits"
    elif type.kind is Kind.NUMBER and type.precision:
        name = f"decimal({type.precision},{type.scale or 0})"
    elif type.format:
        name = f"{type.kind.value} ({type.format})"
    return Condition(f"not of type {name}", lambda wrong: wrong, bool, misfit)


def one_of(values: Sequence[Scalar], type: DataType) -> Condition:
    members = dict.fromkeys(comparable(value, type) for value in values)
    listed = ", ".join(map(literal, members))

    def in_scan(value: str) -> str:
        """DuckDB makes a join of a long IN or list_contains, and so loses the rows' order."""
        if all(isinstance(each, str) and "\0" not in each for each in members):
            return f"{value} IS NOT NULL AND TRY_CAST({value} AS ENUM({listed})) IS NULL"
        return f"{value} IS NOT NULL AND list_position([{listed}], {value}) IS NULL"

    return Condition(
        "not allowed by the contract",
        lambda value: f"{value} NOT IN ({listed})" if members else f"{value} IS NOT NULL",
        lambda value: value not in members,
        allowed=tuple(map(show, values)),
        in_scan=in_scan if members else None,
    )


def matching(pattern: str, type: DataType) -> Condition:
    compiled = cache(lambda: re2.compile(to_re2(pattern)))

    def sql(text: str) -> str:
        return f"NOT regexp_matches({text}, {quote_text(to_re2(pattern))})"

    def in_scan(text: str) -> str:
        sure = surely_matches(text, pattern)
        return f"CASE WHEN {sure} THEN false ELSE {sql(text)} END" if sure else sql(text)

    return Condition(
        f"not matched by the pattern {pattern}",
        sql,
        lambda text: compiled().search(text) is None,
        _text(type),
        in_scan=in_scan,
    )


def invalid(rule: QualityRule, type: DataType) -> Condition:
    """Outside the valid values, or not matched by the pattern."""
    if rule.pattern is None:
        return one_of(rule.valid_values or (), type)
    pattern = matching(rule.pattern, type)
    if rule.valid_values is None:
        return pattern
    return one_of([each for each in rule.valid_values if not pattern.python(show(each))], type)


def missing(rule: QualityRule, type: DataType) -> Condition:
    """Null, or one of the values that stand for "missing"; by default, the empty string."""
    markers: Sequence[str | None] = ("",) if rule.missing_values is None else rule.missing_values
    texts = [marker for marker in markers if marker is not None]
    if type.kind in (Kind.INTEGER, Kind.NUMBER):
        others, subject = one_of(_numbers(texts), type), Condition.subject
    else:
        others, subject = one_of(texts, DataType(kind=Kind.STRING)), _text(type)

    def negated(sql: Callable[[str], str]) -> Callable[[str], str]:
        return lambda value: f"{value} IS NOT NULL AND NOT ({sql(value)})"

    return Condition(
        "missing",
        negated(others.sql),
        lambda value: not others.python(value),
        subject,
        counts_nulls=True,
        in_scan=negated(others.in_scan or others.sql),
    )


def _numbers(texts: Sequence[str]) -> list[Decimal]:
    numbers = []
    for text in texts:
        try:
            numbers.append(Decimal(text))
        except InvalidOperation:
            continue  # a cell that holds it breaks the type rule instead
    return [number for number in numbers if number.is_finite()]


def _text(type: DataType) -> Pick:
    if type.kind in (Kind.STRING, Kind.ANY):
        return lambda cell: cell.value
    return lambda cell: f"CASE WHEN {cell.value} IS NOT NULL THEN {text_of(cell)} END"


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
        _text(type),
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
    Limit.MIN_ITEMS: partial(_size, "<", "under the minimum of {} items"),
    Limit.MAX_ITEMS: partial(_size, ">", "over the maximum of {} items"),
    Limit.UNIQUE_ITEMS: lambda *_: _UNIQUE_ITEMS,
    Limit.MIN_PROPERTIES: partial(_size, "<", "under the minimum of {} properties"),
    Limit.MAX_PROPERTIES: partial(_size, ">", "over the maximum of {} properties"),
    Limit.DIMENSIONS: partial(_size, "<>", "not of {} dimensions"),
    Limit.NORMALIZED: lambda *_: _NORMALIZED,
}
