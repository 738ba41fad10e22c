import pytest

from tests.support.meshes import billing_mesh


@pytest.mark.parametrize("command", ["lint", "doctor", "repair", "audit verify"])
def test_a_verdict_is_called_passed_and_agrees_with_the_exit_code(dmesh, folder, command):
    billing_mesh(folder)
    ran = dmesh(*command.split(), "--format", "json")
    assert ran.json["passed"] is (ran.code == 0)
