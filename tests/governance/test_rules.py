from datetime import timedelta

import pytest

from tests.support.meshes import (
    MRR,
    MRR_CONTRACT,
    MRR_SQL,
    NOW,
    SUBSCRIPTIONS,
    SUBSCRIPTIONS_CONTRACT,
    billing_mesh,
)


@pytest.fixture
def mesh(folder):
    mesh = billing_mesh(folder)
    mesh.team("platform")
    mesh.team("legal")
    mesh.update("mesh.yaml", platform="platform", privacy="legal")
    return mesh


def severities(mesh, rule):
    return {f.place.file.parent.name: f.severity for f in mesh.open().findings if f.rule == rule}


def said(mesh, rule, now=NOW):
    return " ".join(finding.message for finding in mesh.open(now).findings if finding.rule == rule)


def excuse(mesh, **keys):
    exception = {
        "policy": "freshness-sla",
        "product": MRR,
        "reason": "The feed is being replaced",
        "compensating_control": "Checked by hand each morning",
        "approver": "platform",
        "expires": "2026-03-10",
    }
    mesh.update(MRR_CONTRACT, slaProperties=[])
    mesh.update("mesh.yaml", exceptions=[exception | keys])


def test_the_mesh_sets_a_mode_and_a_domain_adds_or_tightens(mesh):
    mesh.edit("mesh.yaml", "name: acme", "name: acme\npolicies: {grain: off}")
    assert severities(mesh, "grain") == {}
    mesh.update("finance/domain.yaml", policies={"grain": "warn", "limitations": "block"})
    assert severities(mesh, "grain") == {"finance": "warning"}
    assert severities(mesh, "limitations") == {"billing": "warning", "finance": "error"}
    assert list(mesh.open().unregistered) == [MRR]


def test_a_domain_cannot_loosen(mesh):
    mesh.update("finance/domain.yaml", policies={"freshness-sla": "off"})
    mesh.update(MRR_CONTRACT, slaProperties=[])
    assert "may only tighten" in said(mesh, "policies")
    assert MRR in mesh.open().unregistered


def test_strict_makes_everything_block_but_what_is_named(mesh):
    mesh.update("mesh.yaml", preset="strict", policies={"grain": "warn"})
    opened = mesh.open()
    assert {f.rule for f in opened.findings if f.severity == "warning"} == {"grain"}
    assert not opened.products


def test_a_boundary_cannot_be_switched_off(mesh):
    mesh.update("mesh.yaml", policies={"no-file-reads": "off", "grian": "off"})
    mesh.write(MRR_SQL, "select cents from 'subscriptions.csv'")
    assert "always blocks" in said(mesh, "policies")
    assert "Did you mean 'grain'?" in said(mesh, "policies")
    assert MRR in mesh.open().unregistered


def test_naming_another_team_as_owner_lends_no_access(mesh):
    mesh.update("teams/finance.yaml", consumes=[])
    mesh.update(MRR_CONTRACT, team={"name": "billing"})
    assert "finance has not registered" in said(mesh, "registered-inputs")


def test_a_star_needs_only_the_columns_that_are_used(mesh):
    mesh.consume("finance", SUBSCRIPTIONS, columns=["cents"])
    mesh.write(MRR_SQL, f"with s as (select * from {SUBSCRIPTIONS}) select sum(cents) cents from s")
    assert MRR in mesh.open().products


def test_a_list_of_members_belongs_to_the_domains_team(mesh):
    mesh.update(MRR_CONTRACT, apiVersion="v3.0.2", team=[{"username": "cfo@example.com"}])
    assert mesh.open().products[MRR].team == "finance"


def test_a_draft_is_told_what_is_left(mesh):
    mesh.update(MRR_CONTRACT, status="draft", slaProperties=[])
    assert severities(mesh, "freshness-sla") == {"finance": "warning"}
    assert said(mesh, "freshness-sla").startswith("Before it can be active")


def test_a_consumers_need_never_stops_the_producer(mesh):
    mesh.update("mesh.yaml", policies={"consumer-need": "block"})
    mesh.consume("finance", SUBSCRIPTIONS, freshness="1 h")
    assert severities(mesh, "consumer-need") == {"teams": "error"}
    assert not mesh.open().unregistered


def test_an_exception_holds_through_its_last_day(mesh):
    excuse(mesh)
    last_day, next_day = NOW + timedelta(days=8, hours=14), NOW + timedelta(days=8, hours=15)
    assert MRR in mesh.open(last_day).products
    assert not said(mesh, "freshness-sla", last_day)
    assert MRR in mesh.open(next_day).unregistered
    assert "Its exception lapsed on 2026-03-10" in said(mesh, "freshness-sla", next_day)


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"approver": "finance"}, "is platform or authority"),
        ({"product": SUBSCRIPTIONS}, "no freshness SLA"),
        ({"product": "finance.mrr"}, f"Did you mean '{MRR}'"),
        ({"policy": "freshnes-sla"}, "Did you mean 'freshness-sla'"),
        ({"policy": "own-sources"}, "no exceptions"),
        ({"compensating_control": " "}, "compensating_control"),
        ({"expires": "soon"}, "must be a date"),
    ],
)
def test_a_faulty_exception_excuses_nothing(mesh, keys, says):
    excuse(mesh, **keys)
    opened = mesh.open()
    assert list(opened.unregistered) == [MRR]
    assert any(says in finding.message for finding in opened.findings)


@pytest.mark.parametrize(("approver", "holds"), [("platform", False), ("legal", True)])
def test_only_the_privacy_team_excuses_personal_data(mesh, approver, holds):
    excuse(mesh, policy="personal-data", product=SUBSCRIPTIONS, approver=approver)
    mesh.edit(SUBSCRIPTIONS_CONTRACT, "classification: pii", "")
    assert (SUBSCRIPTIONS in mesh.open().products) == holds
