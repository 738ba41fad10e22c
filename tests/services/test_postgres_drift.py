"""Drift as a service's CI meets it: a database that is migrated, and empty."""

import pytest

from tests.support.meshes import column, empty_mesh

pytestmark = pytest.mark.services

SCHEMA = """
CREATE TYPE state AS ENUM ('ACTIVE', 'TRIAL');
CREATE TABLE plans (
    id integer PRIMARY KEY, status state NOT NULL, past state[], price numeric(9,2),
    seats smallint, started timestamptz, details jsonb
)"""


@pytest.fixture
def drift(folder, dmesh, postgres, monkeypatch):
    postgres.run(SCHEMA)
    monkeypatch.setenv("BILLING_DB", postgres.uri)
    states = [{"value": "ACTIVE"}, {"value": "TRIAL"}]
    mesh = empty_mesh(folder)
    columns = [
        column("id", "integer", physicalType="int", primaryKey=True),
        column("status", required=True, enum=states),
        column("past", "array", items={"logicalType": "string", "enum": states}),
        column("price", "number", physicalType="decimal(10,2)"),
        column("seats", "integer"),
        column("started", "timestamp", physicalType="timestamptz"),
        column("details", "object"),
    ]
    mesh.product("billing.plans_v1", columns, settings={"from": "plans"})
    source = {"postgres": "${BILLING_DB}", "table": "plans"}
    mesh.update("billing/domain.yaml", sources={"plans": source})

    def drift(migration):
        postgres.run(migration)
        ran = dmesh("changes", "drift", "--format", "json")
        (product,) = ran.json["products"]
        return ran.code, {(each["column"], each["rule"]) for each in product["differences"]}

    return drift


@pytest.mark.parametrize(
    ("migration", "found"),
    [
        ("ALTER TABLE plans ALTER seats TYPE bigint", set()),
        ("ALTER TYPE state ADD VALUE 'GRACE_PERIOD'", {("status", "enum"), ("past", "enum")}),
        ("ALTER TABLE plans ALTER status DROP NOT NULL", {("status", "required")}),
        ("ALTER TABLE plans ALTER id TYPE bigint", {("id", "type")}),
        ("ALTER TABLE plans ALTER price TYPE numeric(9,3)", {("price", "type")}),
        ("ALTER TABLE plans ALTER seats TYPE real", {("seats", "type")}),
        ("ALTER TABLE plans ALTER started TYPE timestamp", {("started", "type")}),
        ("ALTER TABLE plans DROP price", {("price", "missingColumn")}),
    ],
)
def test_a_migration_is_judged_with_no_rows(drift, migration, found):
    assert drift(migration) == (1 if found else 0, found)


def test_text_is_judged_by_its_rows(drift):
    assert drift("ALTER TABLE plans ALTER status TYPE text") == (0, set())
    assert drift("INSERT INTO plans VALUES (1, 'LATE')") == (1, {("status", "enum")})
