from decimal import Decimal
from pathlib import Path

import pytest

from dmesh_dagster.governance.conflicts import conflicts
from dmesh_dagster.mesh.entities import bridges, core_columns, key_columns
from tests.support.meshes import MeshFolder, column, empty_mesh

CUSTOMER = {"id": "customer_id", "format": "integer", "domain": "crm", "synonyms": ["member"]}


def custom(**properties):
    return {"customProperties": [{"property": p, "value": v} for p, v in properties.items()]}


def enum(*values):
    return {"enum": [{"value": value} for value in values]}


@pytest.fixture
def mesh(folder):
    mesh = empty_mesh(folder)
    mesh.product("crm.people_v1", [column("customer_id", "integer")], csv="")
    return mesh


def test_the_example_has_three_key_spaces_and_a_core_entity():
    mesh = MeshFolder(Path(__file__).parents[2] / "contracts").open()
    [bridge] = bridges(mesh)
    assert bridge.id == "customer_id"
    assert {space.name: [use.product for use in space.users] for space in bridge.spaces} == {
        "billing_account": ["billing.subscriptions_v1"],
        "legacy_account_id": ["workflows.runs_v1"],
    }
    assert (bridge.spaces[1].coverage, bridge.spaces[1].legacy.unmappable) == (95, Decimal(2))
    core = core_columns(mesh)
    assert core["billing.subscriptions_v1"] == {"billing_account"}
    assert "region" in core["customers.customers_v1"]
    assert "finance.mrr_v1" not in core


@pytest.mark.parametrize(
    ("key", "columns", "registers"),
    [
        ("shop.orders_v1", [column("customer_id", "integer")], True),
        ("shop.orders_v1", [column("customer_id")], False),
        ("shop.orders_v1", [column("memberId")], False),
        ("shop.orders_v1", [column("customer_key")], False),
        ("shop.orders_v1", [column("stripe_customer_id")], False),
        ("shop.orders_v1", [column("crew_member_id")], True),
        ("shop.orders_v1", [column("member_id"), column("customer_id", "integer")], True),
        ("shop.orders_v1", [column("member_id", **custom(entityKey="none"))], True),
        (
            "shop.orders_v1",
            [column("member_id", "integer", **custom(entityKey="customer_id"))],
            True,
        ),
        ("shop.orders_v1", [column("buyer", **custom(entityKey="customer"))], False),
        ("shop.orders_v1", [column("id", primaryKey=True), column("customer_count")], True),
        ("shop.customers_v1", [column("id", primaryKey=True)], False),
    ],
)
def test_a_product_that_refers_to_an_entity_has_its_id(mesh, key, columns, registers):
    mesh.update("mesh.yaml", entities={"customer": CUSTOMER})
    mesh.product(key, columns, csv="")
    assert (key in mesh.open().products) == registers


def test_an_id_is_followed_through_a_rename(mesh):
    mesh.update("mesh.yaml", entities={"customer": CUSTOMER})
    sql = "select customer_id as who, customer_id + 1 as n from crm.people_v1"
    mesh.product("crm.top_v1", [column("who", "integer"), column("n", "integer")], sql=sql)
    assert [(use.column, use.canonical) for use in key_columns(mesh.open())["crm.top_v1"]] == [
        ("who", True)
    ]


@pytest.mark.parametrize(
    ("keys", "says"),
    [({"domain": "cmr"}, "no domain 'cmr'"), ({"bridge": "crm.keys_v1"}, "not a served product")],
)
def test_an_entity_names_what_exists(mesh, keys, says):
    mesh.update("mesh.yaml", entities={"customer": CUSTOMER | keys})
    assert any(f.rule == "entity" and says in f.message for f in mesh.open().findings)


@pytest.mark.parametrize(
    ("one", "other", "evidence"),
    [
        (column("code"), column("code", "integer"), "type"),
        (column("wait", **custom(unit="s")), column("wait", **custom(unit="min")), "unit"),
        (column("state", **enum("A", "B")), column("state", **enum("A", "C")), "A, C"),
        (column("customer_id", "integer"), column("client_id"), "key of a customer"),
        (column("orderId"), column("order_id"), "key of"),
        (column("payer", synonyms=[{"synonym": "debtor"}]), column("debtor"), "synonym"),
        (
            column("site_id", description="The id of the shipping depot."),
            column("hub_id", description="Shipping depot identifier"),
            "descriptions",
        ),
        (column("state", **enum("A", "B")), column("state", **enum("B", "A")), None),
        (column("state", **enum("A", "B")), column("state"), None),
        (column("id"), column("id", "integer"), None),
        (column("order_id"), column("invoice_id"), None),
    ],
)
def test_conflicts_between_domains_come_with_evidence(folder, one, other, evidence):
    mesh = empty_mesh(folder)
    mesh.product("a.x_v1", [one], csv="")
    mesh.product("b.y_v1", [other], csv="")
    found = conflicts(mesh.open())
    assert [evidence in " ".join(each.evidence) for each in found] == [True] * bool(evidence)


def test_one_domain_may_disagree_with_itself(mesh):
    mesh.product("crm.old_v1", [column("client_id"), column("customer_id")], csv="")
    assert not conflicts(mesh.open())


def test_a_dismissed_conflict_stays_dismissed_as_the_mesh_grows(mesh):
    mesh.product("shop.orders_v1", [column("client_id"), column("customer_id")], csv="")
    found = [conflict.id for conflict in conflicts(mesh.open())]
    assert found == ["shop.customer_id", "client_id~customer_id"]
    mesh.update("mesh.yaml", dismissed=[{"conflict": each, "reason": "Reviewed"} for each in found])
    mesh.product("shop.orders_v2", [column("client_id"), column("customer_id")], csv="")
    mesh.product("ads.clicks_v1", [column("client_id")], csv="")
    assert not conflicts(mesh.open())
    mesh.product("web.visits_v1", [column("customer_id", "date")], csv="")
    assert [conflict.id for conflict in conflicts(mesh.open())] == ["web.customer_id"]
