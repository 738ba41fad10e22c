import subprocess
import sys

import pytest

from tests.support.meshes import MRR, MRR_CONTRACT, MRR_SQL, billing_mesh, column, contract


@pytest.fixture
def mesh(folder):
    return billing_mesh(folder)


def test_warnings_fail_only_when_strict(mesh, dmesh):
    assert dmesh("lint").code == 0
    assert "Products: 2 registered" in dmesh("lint").out
    assert dmesh("lint", "--strict").code == 1


def test_an_error_has_its_file_line_and_next_step(mesh, dmesh):
    mesh.write(MRR_SQL, "select cents\nfrom source.subscriptions")
    ran = dmesh("lint", "--format", "json")
    [error] = [finding for finding in ran.json["findings"] if finding["severity"] == "error"]
    assert (ran.code, error["rule"]) == (1, "own-sources")
    assert (error["file"], error["line"]) == (f"contracts/{MRR_SQL}", 2)
    assert {"table": MRR, "state": "unregistered"} in ran.json["products"]
    assert dmesh("lint").out.endswith(f"Next: dmesh lint --checklist {MRR}\n")


def test_policies_apply_to_a_file_only_inside_a_mesh(mesh, dmesh, write):
    mesh.update(MRR_CONTRACT, slaProperties=[])
    assert dmesh("lint", mesh.root / MRR_CONTRACT).code == 1
    assert dmesh("lint", "contracts/billing").code == 0
    outside = write("drafts/mrr.odcs.yaml", (mesh.root / MRR_CONTRACT).read_text())
    assert dmesh("lint", outside, "--format", "json").json["findings"] == []
    assert dmesh("lint", "drafts").code == 0
    assert dmesh("lint", ".").code == 1


def test_a_contract_is_shown_what_stops_it_in_another_file(mesh, dmesh):
    mesh.write(MRR_SQL, "selct")
    ran = dmesh("lint", mesh.root / MRR_CONTRACT)
    assert ran.code == 1
    assert "mrr_v1.sql:1" in ran.out


def test_a_rule_that_cannot_run_is_shown(dmesh, write):
    rules = [{"type": "text", "description": "Looks [right]"}]
    file = write("a.yaml", contract("a.b_v1", [column("id", quality=rules)]))
    ran = dmesh("lint", file)
    assert (ran.code, "not enforced" in ran.out) == (0, True)
    assert dmesh("lint", file, "--strict", "--format", "json").json["passed"] is False


def test_the_checklist_says_what_to_do_about_each_miss(mesh, dmesh):
    mesh.update(MRR_CONTRACT, slaProperties=[])
    ran = dmesh("lint", "--checklist", MRR)
    assert ran.code == 1
    assert all(text in ran.out for text in ("✓ owner", "✗ freshness-sla", "! grain"))
    assert ran.out.count("property: latency") == 1
    items = dmesh("lint", "--checklist", MRR, "--format", "json").json["checklist"]
    assert [item["policy"] for item in items if item["state"] == "blocked"] == ["freshness-sla"]


def test_what_could_not_be_judged_is_no_pass(mesh, dmesh):
    mesh.write(MRR_SQL, "selct")
    ran = dmesh("lint", "--checklist", MRR)
    assert all(text in ran.out for text in ("? no-file-reads", "mrr_v1.sql:1: error"))


def test_a_case_over_a_nested_enum_is_found(mesh, dmesh):
    kind = column("Kind", enum=[{"value": "CARD"}, {"value": "CASH"}])
    paid = column("paid", "array", items={"logicalType": "object", "properties": [kind]})
    mesh.product("finance.orders_v1", [paid], csv="")
    sql = "select case paid[1].kind when 'CARD' then 1 end as fee from finance.orders_v1"
    mesh.product("finance.fees_v1", [column("fee", "integer")], sql=sql)
    assert "finance.orders_v1.paid[].kind sends CASH to NULL" in dmesh("lint").out


def test_a_broken_mesh_file_is_a_finding(mesh, dmesh):
    mesh.write("mesh.yaml", "name: [")
    ran = dmesh("lint", "--format", "json")
    assert (ran.code, ran.json["findings"][0]["file"]) == (1, "contracts/mesh.yaml")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["nowhere.yaml"], "no such file"),
        (["--mesh", "nowhere"], "not a folder"),
        (["--checklist", "finance.mrr"], f"Did you mean '{MRR}'"),
    ],
)
def test_what_cannot_be_linted_is_exit_2(mesh, dmesh, arguments, says):
    ran = dmesh("lint", *arguments)
    assert (ran.code, says in ran.err) == (2, True)


def test_lint_loads_nothing_heavy(mesh):
    script = (
        "import atexit, sys; from dmesh_dagster.cli.app import main;"
        "heavy = {'dagster', 'pandas', 'pyiceberg', 'sqlalchemy'};"
        "atexit.register(lambda: print(heavy & set(sys.modules))); main(['lint'])"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.endswith("set()\n")
