"""ODPS, and dbt exposures."""

import json

import pytest
import yaml

from dmesh_dagster.contracts import odps
from dmesh_dagster.mesh.offerings import product_type
from tests.support.meshes import MRR, SUBSCRIPTIONS, billing_mesh, column

OFFERING = """\
apiVersion: v1.0.0
kind: DataProduct
id: billing-core
version: 1.10
status: active
type: aggregate
vendorKey: 1
outputPorts:
  - {name: subscriptions, contractId: billing.subscriptions, version: 1.0.0}
  - {name: invoices, contractId: billing.invoices}
"""


@pytest.fixture
def mesh(folder):
    mesh = billing_mesh(folder)
    mesh.product("billing.invoices_v1", [column("id")], csv="id\n")
    return mesh


def exported(dmesh):
    return {each["id"]: each for each in yaml.safe_load_all(dmesh("export", "odps").out)}


def faults(mesh, rule):
    return [finding for finding in mesh.open().findings if finding.rule == rule]


def test_each_contract_is_exported_with_its_ports(mesh, dmesh, folder):
    mesh.product("billing.draft_v1", [column("id")], csv="id\n", status="draft")
    products = exported(dmesh)
    assert {name: each["type"] for name, each in products.items()} == {
        "billing.invoices": "sourceAligned",
        "billing.subscriptions": "sourceAligned",
        "finance.mrr": "consumerAligned",
    }
    mrr, contract = products["finance.mrr"], "billing.subscriptions"
    assert (mrr["apiVersion"], mrr["status"]) == ("v1.1.0", "active")
    assert mrr["inputPorts"] == [
        {"name": SUBSCRIPTIONS, "version": "1.0.0", "contractId": contract}
    ]
    assert mrr["outputPorts"][0]["inputContracts"] == [{"id": contract, "version": "1.0.0"}]
    assert dmesh("export", "odps", "--out", "out").code == 0
    again, findings = odps.load(folder / "out/finance.mrr.odps.yaml")
    assert (again.outputs[0].name, findings) == (MRR, ())


def test_a_product_groups_contracts(mesh, dmesh):
    mesh.write("billing/core.odps.yaml", OFFERING)
    opened = mesh.open()
    assert product_type(opened, opened.products[SUBSCRIPTIONS]) == "aggregate"
    products = exported(dmesh)
    assert list(products) == ["billing-core", "finance.mrr"]
    core = products["billing-core"]
    assert (core["apiVersion"], core["version"], "vendorKey" in core) == ("v1.1.0", "1.10", False)
    assert [port["name"] for port in core["outputPorts"]] == ["subscriptions", "invoices"]
    assert {port["name"] for port in core["inputPorts"]} == {
        "source.invoices",
        "source.subscriptions",
    }


def test_an_older_form_of_team_is_exported_in_the_present_one(mesh, dmesh):
    members = "team: [{username: billing-lead@example.com}]\ndescription: Invoices.\n"
    mesh.write("billing/core.odps.yaml", OFFERING.replace("v1.0.0", "v0.9.0") + members)
    core = exported(dmesh)["billing-core"]
    assert core["team"] == {"members": [{"username": "billing-lead@example.com"}]}
    assert core["description"] == {"purpose": "Invoices."}


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ("billing.invoices", "billing.invoice", 10, "Did you mean 'billing.invoices'?"),
        ("billing.invoices", "finance.mrr", 10, "no contract in billing/"),
        ("1.0.0}", "2.0.0}", 9, "no version 2.0.0"),
        ("outputPorts", "outputPort", 8, "'outputPorts'"),
        ("name: invoices, ", "", 10, "requires name"),
        ("kind: DataProduct", "product: {}", 1, "Bitol"),
    ],
)
def test_a_faulty_product_is_an_error_that_stops_no_table(mesh, old, new, line, says):
    mesh.write("billing/core.odps.yaml", OFFERING.replace(old, new))
    opened = mesh.open()
    (error,) = (finding for finding in opened.findings if finding.severity == "error")
    assert (error.place.line, says in error.message) == (line, True)
    assert len(opened.products) == 3


def test_lint_reads_a_product_file_alone(dmesh, write):
    ran = dmesh("lint", write("core.odps.yaml", OFFERING), "--format", "json")
    assert (ran.code, [finding["line"] for finding in ran.json["findings"]]) == (0, [7])


def test_export_names_its_formats(mesh, dmesh):
    assert "Did you mean 'odps'?" in dmesh("export", "odsp").err
    assert "--out" in dmesh("export", "schemas").err
    assert "is a file" in dmesh("export", "odps", "--out", "contracts/mesh.yaml").err


def exposing(mesh, name, text):
    mesh.write(f"../dbt/{name}", text)
    mesh.update("teams/finance.yaml", exposures=[f"../../dbt/{name}"])
    return mesh.open().entry("finance", SUBSCRIPTIONS).entry.used_in


def test_a_manifest_traces_an_exposure_through_dbt_models(mesh):
    source = {"name": "subs", "schema": "billing", "identifier": "subscriptions_v1"}
    manifest = {
        "sources": {"source.p.b.subs": source},
        "nodes": {
            "model.p.m": {"name": "m", "schema": "x", "depends_on": {"nodes": ["source.p.b.subs"]}}
        },
        "exposures": {
            "exposure.p.a": {"name": "a", "label": "Churn", "depends_on": {"nodes": ["model.p.m"]}},
            "exposure.p.b": {"name": "unrelated", "depends_on": {"nodes": []}},
        },
    }
    assert exposing(mesh, "manifest.json", json.dumps(manifest)) == ("Board dashboard", "Churn")
    assert not faults(mesh, "exposures")


def test_an_exposure_grants_no_access_and_an_untraced_one_is_visible(mesh):
    text = """exposures:
      - name: churn
        depends_on:
          - source('billing', 'subscriptions_v1')
          - ref('invoices', v=1)
      - {name: lost, depends_on: [ref('stg_orders')]}"""
    assert exposing(mesh, "exposures.yml", text) == ("Board dashboard", "churn")
    assert mesh.open().entry("finance", "billing.invoices_v1") is None
    unregistered, untraced = faults(mesh, "exposures")
    assert "billing.invoices_v1, which finance does not consume" in unregistered.message
    assert "manifest.json" in untraced.message


@pytest.mark.parametrize("name", ["manifest.json", "exposures.yml"])
def test_exposures_that_cannot_be_read_are_a_warning(mesh, name):
    assert exposing(mesh, name, "[1]") == ("Board dashboard",)
    assert "not counted" in faults(mesh, "exposures")[0].message
