import pytest

from tests.support.meshes import billing_mesh


@pytest.mark.parametrize("command", ["lint", "doctor", "repair", "audit verify"])
def test_a_verdict_is_called_passed_and_agrees_with_the_exit_code(dmesh, folder, command):
    billing_mesh(folder)
    ran = dmesh(*command.split(), "--format", "json")
    assert ran.json["passed"] is (ran.code == 0)


def test_a_misspelt_filter_of_the_audit_log_gets_a_hint(dmesh, folder):
    billing_mesh(folder)
    dmesh("monitor")
    assert "Did you mean 'registration'?" in dmesh("audit", "--kind", "registrations").out
    misspelt = dmesh("audit", "--table", "billing.subscriptions")
    assert "Did you mean 'billing.subscriptions_v1'?" in misspelt.out
