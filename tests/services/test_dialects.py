"""Translated SQL gives the answers of the engine that it was written for."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import pytest

from dmesh_dagster.mesh.dialects import translate
from dmesh_dagster.mesh.trino_functions import LISTED
from tests.support.meshes import column, empty_mesh

pytestmark = pytest.mark.services

COLUMNS = [
    column("id", "integer"),
    column("plan"),
    column("n", "integer"),
    column("price", "number", physicalType="decimal(10,2)"),
    column("day", "date"),
    column("seen", "timestamp"),
]
TABLE = """
CREATE TABLE shop.t_v1 AS SELECT * FROM (VALUES
    (1, 'gold', 7, 10.01, DATE '2026-01-31', TIMESTAMP '2026-01-31 23:30:00.000000'),
    (2, 'gold', -7, 10.02, DATE '2026-02-01', TIMESTAMP '2026-02-01 00:30:00.000000'),
    (3, 'a-b-c', NULL, 0.50, DATE '2026-03-15', NULL),
    (4, NULL, 2, NULL, NULL, TIMESTAMP '2026-03-15 12:00:00.000000')
) AS t(id, plan, n, price, day, seen)
"""
DUCKDB = [
    "select n / 2, n // 2, n % 2, n ** 2, round(price, 1), log(id), greatest(n, id) from T",
    "select avg(price), count(), count_if(n > 0), sum(n) filter (where id > 1) from T",
    "select plan || id, concat(plan, id), left(plan, 2), len(plan), md5(plan) from T",
    "select split_part(plan, '-', 2), regexp_replace(plan, '-', '+', 'g') from T",
    "select day - date '2026-01-01', date_diff('month', day, date '2026-03-01') from T",
    "select date_trunc('month', seen)::date, strftime(seen, '%Y-%m'), dayofweek(day) from T",
    "select day + 1, day - n, seen + interval 1 day, extract(dow from day) from T",
    "select id from T where seen > '2026-02-01' or day between '2026-01-01' and '2026-01-31'",
    "select id from T where day in ('2026-02-01') and plan ilike 'G%'",
    "select plan, count(*), 1 from T group by all",
    "select count(*) from T group by all",
    "select upper(plan) as big, sum(n) as total from T group by big having total >= 0",
    "select n + 1 as a, a * 2 as b from T where a > 0",
    "select * exclude (price, day, seen) replace (n * 2 as n) from T",
    "from T select id qualify row_number() over (partition by plan order by id desc) = 1",
    "select distinct on (plan) plan, id from T order by plan, id",
    "select b.id, id, a.n from T a join T b using (id)",
    "select id from T a anti join T b on a.id = b.n",
    "select id from T order by n desc limit 2",
    "select string_agg(plan, ',' order by id), arg_max(id, n), bool_or(n > 0) from T",
    "select case when id < 9 then id else error('unknown ' || id) end from T",
    "select id, x from T, unnest([1, 2]) as u(x)",
    "select price::integer, try_cast(plan as integer), price::varchar from T",
]
TRINO = [
    "select n / 2, cast(n as double) / 2, cast(price * 100 as bigint) from T",
    "select date_diff('month', day, date '2026-03-01'), date_add('day', n, day) from T",
    "select regexp_replace(plan, '-', '+'), strpos(plan, 'b'), greatest(n, id) from T",
    "select max_by(id, n), count_if(n > 0), cardinality(array_agg(id)) from T",
    "select if(id < 9, id, fail('unknown')), format_datetime(seen, 'yyyy-MM') from T",
    "select id from T order by n limit 3",
]


def comparable(rows):
    def cell(value):
        if isinstance(value, datetime):
            return value.replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
        if isinstance(value, float | Decimal | int):
            return round(float(value), 6)
        return value.isoformat() if isinstance(value, date) else value

    return sorted((tuple(map(cell, row)) for row in rows), key=repr)


def test_both_engines_give_the_same_rows(trino, folder):
    mesh = empty_mesh(folder)
    mesh.product("shop.t_v1", COLUMNS, csv="")
    inputs = {key: product.table for key, product in mesh.open().products.items()}
    trino.create_staging()
    con, differences = duckdb.connect(), []
    with trino.connect() as cluster:
        run = {"duckdb": lambda sql: con.execute(sql).fetchall(), "trino": cluster.rows}
        for rows in run.values():
            rows("CREATE SCHEMA shop")
            rows(TABLE)
        for written_in, engine, cases in (("duckdb", "trino", DUCKDB), ("trino", "duckdb", TRINO)):
            for sql in (case.replace(" T", " shop.t_v1") for case in cases):
                expected = comparable(run[written_in](sql))
                try:
                    found = comparable(
                        run[engine](translate(sql, written_in, engine, folder, inputs))
                    )
                except Exception as error:
                    found = error
                differences += [(sql, expected, found)] * (found != expected)
        assert {row[0].lower() for row in cluster.rows("SHOW FUNCTIONS")} >= LISTED
    assert not differences, "\n".join(map(str, differences))
