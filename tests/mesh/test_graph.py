import pytest

from dmesh_dagster.mesh.graph import affected_consumers, downstream, upstream
from tests.support.meshes import MRR, SUBSCRIPTIONS, billing_mesh, column

REPORT = "board.report_v1"


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    mesh = billing_mesh(tmp_path_factory.mktemp("graph"))
    sql = f"select sum(cents) cents, count(id) n from {SUBSCRIPTIONS} where status = 'ACTIVE'"
    mesh.product(MRR, [column("cents", "integer"), column("n", "integer")], sql=sql)
    mesh.product(REPORT, [column("total", "integer")], sql=f"select cents as total from {MRR}")
    mesh.consume("finance", SUBSCRIPTIONS, columns=["id", "status", "cents"])
    mesh.consume("support", SUBSCRIPTIONS)
    mesh.consume("board", MRR, columns=["cents"])
    mesh.consume("growth", MRR, columns=["n"])
    mesh.consume("investors", REPORT)
    return mesh.open()


def test_dependencies_are_transitive_and_in_running_order(mesh):
    assert upstream(mesh, REPORT) == (SUBSCRIPTIONS, MRR)
    assert downstream(mesh, SUBSCRIPTIONS) == (MRR, REPORT)
    assert upstream(mesh, SUBSCRIPTIONS) == downstream(mesh, REPORT) == ()


@pytest.mark.parametrize(
    ("columns", "teams"),
    [
        (None, "board finance growth investors support"),
        (["email"], "support"),
        (["id"], "finance growth support"),
        (["cents"], "board finance investors support"),
        (["status"], "board finance growth investors support"),  # a filter moves every figure
        ([], ""),
    ],
)
def test_a_change_reaches_consumers_through_column_lineage(mesh, columns, teams):
    assert sorted(c.team for c in affected_consumers(mesh, SUBSCRIPTIONS, columns)) == teams.split()
