"""Both backends get their types from one reader. Here Python's own parsers judge that reader."""

import json
import math
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmesh_dagster.engines.typed import from_frame
from tests.support.reading import of, table

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
CLOCK = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
MOMENT = re.compile(rf"\d{{4}}-\d\d-\d\d([T ]{CLOCK}(Z|[+-]\d\d(:?\d\d)?)?)?", re.ASCII)


def exact(text):
    return Fraction(Decimal(text)) if NUMBER.fullmatch(text) else None


def integer(low, high):
    def expect(text):
        number = exact(text)
        whole = number is not None and number.denominator == 1
        return int(number) if whole and low <= number <= high else None

    return expect


def decimal(precision, scale):
    def expect(text):
        number = exact(text)
        units = None if number is None else number * 10**scale
        fits = units is not None and units.denominator == 1 and abs(units) < 10**precision
        return Decimal(text) if fits else None

    return expect


def double(text):
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def moment(text):
    try:
        return datetime.fromisoformat(text) if MOMENT.fullmatch(text) else None
    except ValueError:
        return None


def instant(zone):
    """With no zone, a value needs an offset."""

    def expect(text):
        value = moment(text)
        if value and value.tzinfo is None:
            value = zone and value.replace(tzinfo=zone)
        return value and value.astimezone(UTC)

    return expect


def local(text):
    value = moment(text)
    return value if value and value.tzinfo is None else None


def day(text):
    value = moment(text)
    is_midnight = value and value.time() == time() and not value.utcoffset()
    return value.date() if is_midnight and not re.search(r"\.\d*[1-9]", text) else None


NUMBERS = {
    "i8": (of("integer", bits=8), integer(-128, 127)),
    "u32": (of("integer", bits=32, signed=False), integer(0, 2**32 - 1)),
    "i64": (of("integer"), integer(-(2**63), 2**63 - 1)),
    "u64": (of("integer", bits=64, signed=False), integer(0, 2**64 - 1)),
    "money": (of("number", precision=5, scale=2), decimal(5, 2)),
    "wide": (of("number", precision=38, scale=10), decimal(38, 10)),
    "double": (of("number"), double),
}
MOMENTS = {
    "utc": (of("timestamp"), instant(UTC)),
    "tokyo": (of("timestamp", default_zone="Asia/Tokyo"), instant(ZoneInfo("Asia/Tokyo"))),
    "zoned": (of("timestamp", zoned=True), instant(None)),
    "local": (of("timestamp", zoned=False), local),
    "day": (of("date"), day),
}

EDGES = [
    sign * 2**bits + step for bits in (7, 32, 53, 63, 64) for sign in (1, -1) for step in (-1, 0, 1)
]
WHOLE = st.sampled_from(EDGES) | st.integers(-1100, 1100) | st.integers(-(10**27), 10**27)


def joined(*parts):
    choices = (st.sampled_from(part) if isinstance(part, list) else part for part in parts)
    return st.tuples(*choices).map("".join)


def padded(highest):
    return st.integers(0, highest).map("{:02}".format)


NUMBER_TEXTS = st.text("0159.+-eE_x", min_size=1, max_size=4) | joined(
    WHOLE.map(str),
    st.sampled_from(["", ".", ".0", ".995"]) | st.text("059", max_size=24).map(".".__add__),
    ["", "", "e0", "e2", "E-2", "e+25", "e-12", "e400"],
)
DAYS = joined(["0000-", "1960-", "2024-", "2100-"], padded(13), ["-"], ["00", "01", "29", "31"])
MOMENT_TEXTS = DAYS | joined(
    DAYS,
    ["T", " "],
    st.just("00:00") | joined(padded(25), [":"], padded(61)),
    ["", ":00", ":60", ":59.5", ":00.000", ":59.9999999", ":00.000000001"],
    ["", "", "Z", "+00:00", "-00:00", "+05:30", "-0800", "+14"],
)
QUICKLY = settings(max_examples=4)


def cells(strategy):
    """Many to an example, as it is the query that takes time."""
    return st.lists(strategy, min_size=60, max_size=60)


def assert_read_as_expected(con, array, texts, cases):
    declared = table(**{name: type for name, (type, _) in cases.items()})
    batch = from_frame(con, pa.table(dict.fromkeys(cases, array)), declared)
    picks = ", ".join(field.value for field in batch.fields.values())
    for text, row in zip(
        texts, con.sql(f"SELECT {picks} FROM {batch.relation}").fetchall(), strict=True
    ):
        expected = {name: expect(text) for name, (_, expect) in cases.items()}
        assert dict(zip(cases, row, strict=True)) == expected, text


@QUICKLY
@given(texts=cells(NUMBER_TEXTS))
def test_numbers_in_text(con, texts):
    assert_read_as_expected(con, pa.array(texts), texts, NUMBERS)


@QUICKLY
@given(texts=cells(NUMBER_TEXTS))
def test_numbers_in_json(con, texts):
    written = [text if is_safe_in_json(text) else json.dumps(text) for text in texts]
    assert_read_as_expected(con, pa.array(written).cast(pa.json_()), texts, NUMBERS)


def is_safe_in_json(text):
    """Any whole number, and a fraction that a double holds."""
    shaped = re.fullmatch(r"-?(?:0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", text)
    return shaped and (not any(shaped.groups()) or (len(text) < 16 and abs(float(text)) < 1e15))


@pytest.mark.parametrize(
    ("held", "numbers"),
    [
        (pa.int64(), WHOLE.filter(lambda number: -(2**63) <= number < 2**63)),
        (pa.uint64(), st.sampled_from([abs(edge) % 2**64 for edge in EDGES])),
        (pa.decimal128(24, 3), WHOLE.map(lambda number: Decimal(number % 10**24).scaleb(-3))),
        (pa.float64(), st.floats() | st.integers(-(10**6), 10**6).map(lambda cents: cents / 100)),
    ],
    ids=["int64", "uint64", "decimal", "double"],
)
@QUICKLY
@given(data=st.data())
def test_numbers_that_arrive_typed(con, held, numbers, data):
    drawn = data.draw(cells(numbers))
    cases = dict(NUMBERS)
    if held == pa.float64():
        cases["i64"] = of("integer"), integer(1 - 2**53, 2**53 - 1)
        cases["u64"] = NUMBERS["u64"][0], integer(0, 2**53 - 1)
    assert_read_as_expected(con, pa.array(drawn, held), list(map(str, drawn)), cases)


@QUICKLY
@given(texts=cells(MOMENT_TEXTS))
def test_moments_in_text(con, texts):
    assert_read_as_expected(con, pa.array(texts), texts, MOMENTS)


@pytest.mark.parametrize("zone", [None, "UTC"])
@QUICKLY
@given(
    drawn=cells(st.tuples(st.dates(date(1960, 1, 1), date(2200, 1, 1)), st.integers(-1500, 1500)))
)
def test_moments_that_arrive_in_nanoseconds(con, zone, drawn):
    counts = [(each - date(1970, 1, 1)).days * 86400 * 10**9 + nanos for each, nanos in drawn]
    texts = [
        f"{datetime(1970, 1, 1) + timedelta(seconds=count // 10**9)}.{count % 10**9:09}"
        + "Z" * bool(zone)
        for count in counts
    ]
    assert_read_as_expected(con, pa.array(counts, pa.timestamp("ns", zone)), texts, MOMENTS)
