import pytest

from tests.support.meshes import SUBSCRIPTIONS, billing_mesh
from tests.support.monitoring import Watch
from tests.support.sites import site_of

pytestmark = pytest.mark.services


def test_the_catalog_reads_its_history_from_postgresql(folder, postgres):
    mesh = billing_mesh(folder)
    mesh.update("mesh.yaml", storage={"state": postgres.uri})
    Watch(mesh).run()
    mesh.subscriptions(10, grace=3)
    Watch(mesh).run(days=1)
    text = site_of(mesh, days=1).product(SUBSCRIPTIONS).section("checks").text
    assert "2 Mar 2026: 1 published" in text and "3 Mar 2026: 1 refused" in text
    assert "3 of 13 rows hold" in text
