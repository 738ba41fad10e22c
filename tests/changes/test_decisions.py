"""Who must agree, and what their files do."""

from pathlib import Path

import pytest
import yaml

from tests.support.changes import at
from tests.support.meshes import SUBSCRIPTIONS

WHY = ("--reason", "The dashboard would drop these rows.")


def decision_file(repo, team):
    (path,) = (repo.mesh.root / "approvals" / team).iterdir()
    return path


def add_consumers(repo, count):
    teams = {f"team{number}" for number in range(count)}
    for team in teams:
        repo.mesh.consume(team, SUBSCRIPTIONS)
    repo.commit()
    return teams | {"finance"}


def test_a_break_in_place_needs_the_platform_and_each_affected_team(repo):
    teams = add_consumers(repo, 3)
    repo.add_grace_period()
    assert (repo.verdict()["risk"], repo.missing()) == ("medium", teams | {"platform"})
    for team in (*teams, "platform"):
        assert repo.gate().code == 1
        repo.approve(repo.verdict()["fingerprint"], team)
    assert repo.gate().code == 0


def test_five_affected_teams_make_it_high_risk(repo):
    teams = add_consumers(repo, 4)
    repo.add_grace_period()
    assert (repo.verdict()["risk"], repo.missing()) == ("high", teams)


def test_an_approval_lapses_with_its_change_but_not_with_a_typo_fixed(repo):
    repo.add_grace_period("1.0.0")
    repo.approve(SUBSCRIPTIONS, "finance")
    repo.change("The cents.", "The price in cents.")
    assert repo.missing() == {"platform"}
    approved = repo.verdict()["fingerprint"]
    repo.change("GRACE_PERIOD", "FROZEN")
    assert repo.missing() == {"platform", "finance"}
    assert "new fingerprint" in repo.approve(approved, "platform", code=2).err


def test_an_approval_is_used_once(repo):
    def approve_and_merge():
        repo.approve(SUBSCRIPTIONS, "finance")
        repo.approve(SUBSCRIPTIONS, "platform")
        assert repo.gate().code == 0
        repo.commit()

    repo.add_grace_period()
    approve_and_merge()
    repo.change("    - value: GRACE_PERIOD\n", "", "1.2.0")
    approve_and_merge()
    repo.add_grace_period("1.3.0")
    assert repo.missing() == {"platform", "finance"}
    approve_and_merge()


def test_an_approval_counts_for_the_folder_that_it_is_in(repo):
    repo.add_grace_period()
    assert "finance, platform" in repo.approve(SUBSCRIPTIONS, "billing", code=2).err
    repo.approve(SUBSCRIPTIONS, "finance")
    decision_file(repo, "finance").parent.rename(repo.mesh.root / "approvals" / "billing")
    assert repo.missing() == {"platform", "finance"}


def test_a_rejection_blocks_until_its_team_relents_and_cannot_be_deleted(repo):
    repo.add_grace_period()
    assert "--reason" in repo.approve(SUBSCRIPTIONS, "finance", "--decision=rejected", code=2).err
    repo.approve(SUBSCRIPTIONS, "finance", "--decision=rejected", *WHY)
    repo.git("add", "contracts/approvals")
    repo.git("commit", "-m", "Reject")
    decision_file(repo, "finance").unlink()
    ran = repo.gate("--allow-waiting")
    assert ran.code == 1 and "Rejected by finance" in ran.out and WHY[1] in ran.out
    repo.approve(SUBSCRIPTIONS, "finance")
    assert repo.verdict()["state"] == "waiting"


def test_a_rejection_that_a_branch_adds_and_deletes_still_blocks(repo):
    repo.git("switch", "-c", "change")
    repo.add_grace_period()
    repo.approve(SUBSCRIPTIONS, "platform")
    repo.approve(SUBSCRIPTIONS, "finance", "--decision=rejected", *WHY)
    repo.commit()
    repo.approve(SUBSCRIPTIONS, "finance")  # by the producer, who hides it from the code owner
    repo.commit()
    for team in ("finance", "platform"):
        decision_file(repo, team).unlink()
    repo.commit()
    repo.git("switch", "--detach", "main")  # a forge tests the merge, not the branch
    repo.git("merge", "--no-ff", "change", "-m", "Merge")
    assert (repo.verdict()["state"], repo.missing()) == ("blocked", {"finance", "platform"})
    repo.approve(SUBSCRIPTIONS, "finance")
    assert (repo.verdict()["state"], repo.missing()) == ("waiting", {"platform"})


def test_a_decision_is_written_as_it_is_reported(repo):
    repo.add_grace_period()
    ran = repo.approve(SUBSCRIPTIONS, "finance", "--by", "analyst", "--format", "json")
    (reported,) = ran.json["decisions"]
    written = yaml.safe_load(Path(reported.pop("file")).read_text())
    assert reported == {"team": "finance", **written} and written["by"] == "analyst"


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("subscriptions_v1", (), f"Did you mean '{SUBSCRIPTIONS}'"),
        (SUBSCRIPTIONS, ("--decision=reject",), "Did you mean 'rejected'"),
        (SUBSCRIPTIONS, ("--expires=2026-04-01",), "only for --decision waived"),
        (SUBSCRIPTIONS, ("--decision=false-positive",), "needs --category"),
        (SUBSCRIPTIONS, ("--decision=meaning-changed", *WHY), "'GRACE_PERIOD' added)"),
    ],
)
def test_a_mistaken_decision_writes_nothing_and_says_what_to_give(repo, name, options, words):
    repo.add_grace_period()
    assert words in repo.approve(name, "finance", *options, code=2).err
    assert not (repo.mesh.root / "approvals").exists()


def test_a_negotiation_goes_to_the_authority_at_its_deadline(repo):
    repo.add_grace_period()
    repo.approve(SUBSCRIPTIONS, "billing", "--decision=requested")
    repo.approve(SUBSCRIPTIONS, "finance", "--decision=rejected", *WHY, days=2)
    assert repo.verdict(days=2)["deadline"].startswith("2026-03-07T09:00")
    repo.approve(SUBSCRIPTIONS, "authority", code=2, days=4)
    assert "has passed, so the authority decides" in repo.gate(days=5).out
    repo.approve(SUBSCRIPTIONS, "authority", days=5)
    assert repo.gate(days=5).code == 0


def test_the_authority_standing_in_for_the_platform_overrules_nobody(repo):
    repo.mesh.update("mesh.yaml", platform=None)
    repo.commit()
    repo.add_grace_period()
    repo.approve(SUBSCRIPTIONS, "authority")
    assert repo.missing(days=9) == {"finance"}


def test_a_waiver_has_a_reason_and_an_expiry_and_spares_no_privacy_review(repo):
    repo.add_grace_period()
    until = ("--decision=waived", "--expires", at(days=3)[1])
    repo.approve(SUBSCRIPTIONS, "authority", *until, code=2)
    repo.approve(SUBSCRIPTIONS, "platform", *until, *WHY, code=2)
    repo.approve(
        SUBSCRIPTIONS, "authority", "--decision=waived", "--expires", at(hours=5)[1], *WHY, code=2
    )
    repo.approve(SUBSCRIPTIONS, "authority", *until, *WHY)
    assert (repo.gate(days=2).code, repo.gate(days=3).code) == (0, 1)
    repo.change("classification: pii", "classification: confidential")
    repo.approve(SUBSCRIPTIONS, "authority", *until, *WHY)
    assert repo.missing() == {"legal"}


@pytest.mark.parametrize(("old", "new"), [("decision: approved", "decision: ok"), ("at:", "on:")])
def test_a_decision_that_cannot_be_read_is_an_error_and_no_approval(repo, old, new):
    repo.add_grace_period()
    repo.approve(SUBSCRIPTIONS, "finance")
    path = decision_file(repo, "finance")
    repo.mesh.edit(path, old, new)
    result = repo.gate("--format", "json").json
    assert "finance" in repo.missing()
    assert any(finding["file"].endswith(path.name) for finding in result["findings"])


def test_a_false_positive_is_not_raised_again(repo):
    repo.change("The cents.", "Due in days.", "1.0.1")
    repo.commit()
    repo.change("Due in days.", "Due in days or weeks.", "1.0.2")
    finding = repo.verdict()["changes"][0]["fingerprint"]
    assert (
        "same-meaning"
        in repo.approve(
            finding, "platform", "--decision=false-positive", "--category", "same", code=2
        ).err
    )
    repo.approve(finding, "platform", "--decision=false-positive", "--category", "same-meaning")
    assert repo.gate().code == 0
    repo.commit()
    repo.change("Due in days or weeks.", "Due in days.", "1.0.3")
    repo.commit()
    repo.change("Due in days.", "Due in days or weeks.", "1.0.4")
    assert (repo.verdict()["risk"], repo.verdict()["false_positives"]) == ("low", [finding])
    repo.change("Due in days or weeks.", "Due in hours.", "1.0.4")
    assert repo.missing() == {"platform"}


def test_one_team_cannot_mark_away_a_break_for_another(repo):
    repo.add_grace_period("1.0.1")
    finding = repo.verdict()["changes"][0]["fingerprint"]
    repo.approve(finding, "platform", "--decision=false-positive", "--category", "no-impact")
    assert "finance" in repo.missing()
    repo.approve(finding, "finance", "--decision=false-positive", "--category", "no-impact")
    assert repo.gate().code == 0


def test_a_reviewer_can_say_that_prose_hides_a_change_of_meaning(repo):
    repo.change("The cents.", "The price after tax.", "1.0.1")
    finding = repo.verdict()["changes"][0]["fingerprint"]
    repo.approve(finding, "finance", "--decision=meaning-changed", "--reason", "It was before tax.")
    verdict = repo.verdict()
    assert (verdict["breaking"], verdict["required_version"]) == (True, "1.1.0")
    assert repo.missing() == {"platform", "finance"}


def test_a_change_of_meaning_outlasts_its_deleted_mark_and_new_wording(repo):
    repo.git("switch", "-c", "change")
    repo.change("The cents.", "The price after tax.", "1.1.0")
    finding = repo.verdict()["changes"][0]["fingerprint"]
    repo.approve(finding, "finance", "--decision=meaning-changed", *WHY)
    repo.commit()
    decision_file(repo, "finance").unlink()
    repo.change("after tax.", "after taxes.")
    repo.commit()
    assert repo.missing() == {"platform", "finance"}
    repo.change("The price after taxes.", "The cents.")
    assert repo.gate().code == 0


def test_a_break_of_a_core_entity_is_high_risk_and_its_prose_is_reviewed(repo):
    entity = {"id": "id", "format": "integer", "domain": "billing", "core": True}
    repo.mesh.update("mesh.yaml", entities={"subscription": entity})
    repo.commit()
    repo.mesh.update("mesh.yaml", entities={})
    repo.change("The cents.", "The price.", "1.0.1")
    assert repo.verdict()["changes"][0]["rule"] == "core-prose-changed"
    repo.add_grace_period()
    assert repo.verdict()["risk"] == "high"
