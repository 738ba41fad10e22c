import tarfile
from datetime import timedelta
from pathlib import Path

import pytest

from dmesh_dagster.alerts.monitor import monitor_pass
from tests.support.meshes import MRR, NOW, SUBSCRIPTIONS, MeshFolder
from tests.support.publishing import Publisher, ok


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("stored/*.tar.xz")), ids=lambda f: f.name
)
def test_a_mesh_that_a_release_stored_still_opens_and_goes_on(file, folder, dmesh):
    with tarfile.open(file) as archive:
        archive.extractall(folder, filter="data")
    assert dmesh("repair").code == 0
    billing, later = (
        Publisher(MeshFolder(folder / "contracts"), SUBSCRIPTIONS),
        NOW + timedelta(minutes=30),
    )
    assert billing.rows(key=MRR) == [(2000,)]
    first = dmesh(
        "query", f"select count(*) as n from {SUBSCRIPTIONS}", "--version", 1, "--format", "json"
    )
    assert first.json == [{"n": 10}]
    [incident] = monitor_pass(billing.ws, later).open

    billing.files.subscriptions(25)
    assert ok(billing.publish(now=later)).report.rows == 6  # from the stored cursor on
    passed = monitor_pass(billing.ws, later)
    assert [each.id for each in passed.closed] == [incident.id] and not passed.faults
    assert dmesh("audit", "verify").code == 0
