"""Parquet, queries and frames: types are checked, never forced."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dmesh_dagster.engines.staging import land, typed_select
from dmesh_dagster.engines.typed import from_frame, from_relation
from dmesh_dagster.engines.types import sql_type
from dmesh_dagster.errors import DmeshError
from tests.support.reading import Misfit, column, of, table, values

MONEY = of("number", precision=10, scale=2)
WIDE = of("number", precision=30, scale=20)
TEN = datetime(2026, 1, 2, 10, tzinfo=UTC)
POINT = of("object", fields=(column("x", "integer"),))


@pytest.mark.parametrize(
    ("sql", "type", "expected"),
    [
        ("3.0::DOUBLE", "integer", 3),
        ("3.7::DOUBLE", "integer", Misfit("3.7")),
        ("3.7", "integer", Misfit("3.7")),
        ("1e15::DOUBLE", "integer", 10**15),
        ("9007199254740993::HUGEINT", "integer", 2**53 + 1),
        ("300", of("integer", bits=8), Misfit("300")),
        ("-1::BIGINT", of("integer", bits=64, signed=False), Misfit("-1")),
        ("true", "integer", Misfit("true")),
        ("16809.76::DOUBLE", MONEY, Decimal("16809.76")),
        ("1.239", MONEY, Misfit("1.239")),
        ("0.1::FLOAT", "number", 0.1),
        ("'nan'::DOUBLE", "number", Misfit("nan")),
        ("2", "boolean", Misfit("2")),
        ("1.0::DOUBLE", "boolean", True),
        ("'infinity'::DATE", "date", Misfit("infinity")),
        ("TIMESTAMP '2026-01-02'", "date", date(2026, 1, 2)),
        ("TIMESTAMP '2026-01-02 10:00:00'", "date", Misfit("2026-01-02 10:00:00")),
        ("TIMESTAMP_NS '2026-01-02 10:00:00'", "timestamp", TEN),
        ("TIMESTAMP '2026-01-02 11:00:00'", of("timestamp", default_zone="Europe/Paris"), TEN),
        ("TIMESTAMPTZ '2026-01-02 12:00:00+02'", "timestamp", TEN),
        (
            "TIMESTAMPTZ '2026-01-02'",
            of("timestamp", zoned=False),
            Misfit("2026-01-02 00:00:00+00"),
        ),
        ("'12'", "integer", 12),
        ("12", "string", "12"),
        ("1.10::DOUBLE", "string", Misfit("1.1")),
        ("'a'::ENUM('a')", "string", "a"),
        (r"'\xFF'::BLOB", "string", Misfit(r"\xFF")),
        ("{x: 1.0, y: 2}", POINT, {"x": 1}),
        ("{x: 1.5}", POINT, Misfit('{"x":1.5}')),
        ("""'{"x": 1}'""", POINT, {"x": 1}),
        ("'nonsense'", POINT, Misfit("nonsense")),
        ("[0.1::FLOAT]", of("vector", bits=32), [np.float32(0.1)]),
        ("MAP {'a': 1}", of("map", items=column("v", "integer")), {"a": 1}),
        (
            "[0.12345678901234567891]",
            of("array", items=column("n", WIDE)),
            [Decimal("0.12345678901234567891")],
        ),
        ("[1]", "any", "[1]"),
        ("NULL", "date", None),
        ("NULL", POINT, None),
    ],
)
def test_a_value(con, tmp_path, sql, type, expected):
    declared = table(v=type)
    batch = land(con, from_relation(con, f"(SELECT {sql} AS v)", declared), tmp_path)
    assert values(con, batch, "v") == [expected]
    [written] = con.sql(typed_select(batch, declared)).types
    assert written == con.sqltype(sql_type(declared.columns[0].type))


@pytest.mark.parametrize(
    ("cells", "type", "expected"),
    [
        ([1, "abc", 3.7, None, np.nan], "integer", [1, Misfit("abc"), Misfit("3.7"), None, None]),
        ([1] * 5000 + [3.7], "integer", [1] * 5000 + [Misfit("3.7")]),
        ([2**70], "integer", [Misfit(str(2**70))]),
        ([1234], "string", [Misfit("1234")]),
        ([Decimal("1.5"), Decimal("1.239")], MONEY, [Decimal("1.5"), Misfit("1.239")]),
        (
            [TEN.astimezone(timezone(timedelta(hours=2))), datetime(2026, 1, 2, 10)],
            "timestamp",
            [TEN] * 2,
        ),
        ([{"x": np.int64(1)}, {"x": "a"}], POINT, [{"x": 1}, Misfit('{"x": "a"}')]),
        ([None, None], "date", [None, None]),
    ],
    ids=range(8),
)
def test_each_cell_of_an_object_column_is_judged_by_itself(con, cells, type, expected):
    frame = pd.DataFrame({"v": pd.Series(cells, dtype=object)})
    assert values(con, from_frame(con, frame, table(v=type)), "v") == expected


def test_frames(con):
    frame = pd.DataFrame({"id": [1, 2], "v": [1.0, np.nan], "s": pd.Categorical(["a", None])})
    declared = table(id="integer", v="integer", s="string")
    for given in (frame, frame.set_index("id"), pa.Table.from_pandas(frame).to_reader()):
        batch = from_frame(con, given, declared)
        assert con.sql(typed_select(batch, declared)).fetchall() == [(1, 1, "a"), (2, None, None)]


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        ([1], "got list"),
        (pd.DataFrame(), "no columns"),
        (pd.DataFrame([[1, 2]], columns=["v", "v"]), "Two"),
    ],
)
def test_what_is_no_table(con, frame, words):
    with pytest.raises(DmeshError, match=words):
        from_frame(con, frame, table(v="integer"))


def test_a_failing_query_shows_no_value(con, tmp_path):
    batch = from_relation(
        con, "(SELECT cell::INTEGER AS v FROM (VALUES ('secret')) t(cell))", table(v="integer")
    )
    with pytest.raises(DmeshError, match="Could not convert") as refused:
        land(con, batch, tmp_path)
    assert "secret" not in str(refused.value)
