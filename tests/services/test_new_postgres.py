import pytest

from dmesh_dagster.contracts.loader import require
from dmesh_dagster.contracts.model import Kind
from tests.support.meshes import empty_mesh
from tests.support.publishing import Publisher, ok
from tests.support.services import PASSWORD

pytestmark = pytest.mark.services

CONTRACT = "shop/orders_v1.odcs.yaml"
TABLE = """
CREATE TYPE state AS ENUM ('OPEN', 'PAID', 'VOID');
CREATE TYPE trait AS ENUM ('hidden_a', 'hidden_b');
CREATE TABLE orders (
    line int, id bigint, status state NOT NULL, price numeric(10,2), code varchar(5), uid uuid,
    gender trait, states state[], extra jsonb, wait interval, fee money, raw bytea,
    updated_at timestamptz NOT NULL, PRIMARY KEY (id, line)
);
COMMENT ON COLUMN orders.price IS 'In euros.';
"""
ROW = """INSERT INTO orders VALUES (1, 1, 'OPEN', 1.5, 'a', gen_random_uuid(), 'hidden_a', '{PAID}',
    '{"to": "p@example.com"}', '1 day', 2, '\\xff', now())"""


@pytest.mark.parametrize("rows", [ROW, ""], ids=["filled", "empty"])
def test_a_draft_has_what_the_database_declares(dmesh, folder, postgres, monkeypatch, rows):
    postgres.run(TABLE + rows)
    mesh = empty_mesh(folder)
    monkeypatch.setenv("SHOP_DB", postgres.uri)
    ran = dmesh("new", "${SHOP_DB}", "--table", "public.orders", "--domain", "shop")
    assert ran.code == 0 and "breaks the draft" not in ran.text, ran.text
    contract = require(mesh.root / CONTRACT)
    (table,) = contract.tables
    assert table.primary_key == ("id", "line")
    assert table.column("status").enum.values == ("OPEN", "PAID", "VOID")
    price = table.column("price")
    assert (price.type.scale, price.required, price.description) == (2, False, "In euros.")
    assert table.column("states").type.kind is Kind.ARRAY
    assert table.column("extra").sensitive == bool(rows)
    assert contract.slas[0].column == "updated_at"
    assert "hidden_" not in contract.text
    assert mesh.read("shop/domain.yaml")["sources"]["orders"]["postgres"] == "${SHOP_DB}"


def test_a_password_stays_out_of_the_mesh(dmesh, folder, postgres, monkeypatch):
    postgres.run(TABLE + ROW)
    mesh = empty_mesh(folder)
    ran = dmesh("new", postgres.uri, "--table", "orders", "--domain", "shop")
    assert "PGPASSWORD" in ran.out
    assert PASSWORD not in ran.text + "".join(p.read_text() for p in mesh.root.rglob("*.yaml"))
    mesh.edit(CONTRACT, "status: draft", "status: active")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    ok(Publisher(mesh, "shop.orders_v1").publish())
