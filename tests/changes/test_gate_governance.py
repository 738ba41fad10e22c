"""The gate on what lies outside contracts: access, grants, policies and exceptions."""

import pytest

from tests.support.meshes import MRR, MRR_CONTRACT, MRR_SQL, SUBSCRIPTIONS, column


def grant(repo, **keys):
    grants = [{"team": "finance", "product": "subscriptions_v1", **keys}] if keys else []
    repo.mesh.update("billing/domain.yaml", grants=grants)


def excuse(repo, policy, approver):
    exception = {
        "policy": policy,
        "product": MRR,
        "reason": "It is being rebuilt.",
        "compensating_control": "A weekly check by hand.",
        "approver": approver,
        "expires": "2026-06-01",
    }
    repo.mesh.update("mesh.yaml", exceptions=[exception])


def test_a_new_or_wider_consumer_entry_needs_the_producer(repo):
    repo.mesh.consume("growth", SUBSCRIPTIONS, columns=["id", "status"])
    assert repo.missing() == {"billing"}
    repo.approve(SUBSCRIPTIONS, "billing")
    assert repo.gate().code == 0
    repo.commit()
    for keys, needed in (
        ({"columns": ["id"], "purpose": "Revenue."}, 0),
        ({"columns": ["status", "id"], "used_in": ["Funnel"]}, 0),
        ({"columns": ["id", "cents"]}, 1),
        ({"columns": ["id"], "purpose": "Selling on"}, 1),
        ({}, 1),
    ):
        repo.mesh.consume("growth", SUBSCRIPTIONS, **keys)
        assert repo.gate().code == needed, keys


def test_revoked_access_does_not_come_back_on_its_old_approval(repo):
    repo.mesh.consume("growth", SUBSCRIPTIONS)
    repo.approve(SUBSCRIPTIONS, "billing")
    repo.commit()
    repo.mesh.team("growth")
    assert repo.gate().code == 0
    repo.commit()
    repo.mesh.consume("growth", SUBSCRIPTIONS)
    assert repo.missing(days=1) == {"billing"}
    repo.approve(SUBSCRIPTIONS, "billing", days=1)
    assert repo.gate(days=1).code == 0


def test_a_wider_grant_needs_the_privacy_team(repo):
    grant(repo, columns=["email"], row_filter="cents > 5")
    assert repo.missing() == {"legal"}
    repo.commit()
    grant(repo, row_filter="cents > 5")
    assert repo.gate().code == 0
    grant(repo, columns=["email"], row_filter="true")
    assert repo.missing() == {"legal"}
    grant(repo)
    assert "every row" in repo.verdict()["changes"][0]["message"]


def test_policies_and_exceptions_come_from_the_base(repo):
    policies = {"freshness-sla": "off"}
    repo.mesh.product("finance.fees_v1", [column("cents")], sql="select 1 cents", slaProperties=[])
    assert repo.gate().code == 1
    repo.mesh.update("mesh.yaml", policies=policies)
    ran = repo.gate()
    assert ran.code == 1 and "The base's policies apply" in ran.out
    repo.git("commit", "-m", "Loosen a policy", "contracts/mesh.yaml")
    assert repo.gate().code == 0


def test_an_exception_needs_its_approver(repo):
    excuse(repo, "freshness-sla", "platform")
    assert repo.missing() == {"platform"}
    excuse(repo, "freshness-sla", "authority")
    assert repo.missing() == {"authority"}


def test_a_relabelled_column_needs_the_privacy_team_even_under_an_exception(repo):
    grant(repo, columns=["email"])
    excuse(repo, "inherited-classification", "legal")
    repo.commit()
    contract = repo.mesh.read(MRR_CONTRACT)
    contract["schema"][0]["properties"].append(column("payer"))
    repo.mesh.write(MRR_CONTRACT, contract | {"version": "1.1.0"})
    repo.mesh.edit(MRR_SQL, " from", ", max(email) as payer from")
    waiting = repo.gate("--format", "json").json["proposals"][0]
    assert waiting["changes"][0]["rule"] == "relabelled"
    assert [need["team"] for need in waiting["needs"]] == ["legal"]


@pytest.mark.parametrize(("name", "keys"), [("email", {}), ("note", {"physicalName": "E_Mail"})])
def test_a_sensitive_source_column_cannot_be_published_again_as_internal(repo, name, keys):
    repo.mesh.product(
        "billing.payers_v1", [column(name, **keys)], settings={"from": "subscriptions"}
    )
    assert "is made from sensitive data" in repo.gate().out
    columns = [column(name, classification="internal", **keys)]
    repo.mesh.product("billing.payers_v1", columns, settings={"from": "subscriptions"})
    assert "waiting for legal" in repo.gate().out
    repo.commit()
    assert repo.gate().code == 0


def test_a_source_column_is_sensitive_if_a_query_copies_it_into_a_sensitive_one(repo):
    read = "select phone as {} from source.subscriptions"
    repo.mesh.product("billing.a_v1", [column("x", classification="pii")], sql=read.format("x"))
    repo.mesh.product("billing.b_v1", [column("y")], sql=read.format("y"))
    assert "y is made from sensitive data: billing.a_v1.x" in repo.gate().out


def test_applying_rules_to_history_needs_the_platform_team(repo):
    repo.mesh.configure(SUBSCRIPTIONS, mode="append", recheck_history="1.0.0")
    assert repo.missing() == {"platform"}
    repo.commit()
    products = {
        "subscriptions_v1": {"from": "subscriptions", "mode": "append", "recheck_history": "1.1.0"}
    }
    repo.mesh.update("billing/domain.yaml", environments={"production": {"products": products}})
    assert repo.missing() == {"platform"}
