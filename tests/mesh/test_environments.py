import pytest

from dmesh_dagster.errors import DmeshError
from tests.support.meshes import SUBSCRIPTIONS, billing_mesh

DOMAIN = """\
team: billing
sources:
  subscriptions: {path: sample.csv, nulls: [NA]}
products:
  subscriptions_v1: {from: subscriptions}
environments:
  production:
    sources:
      subscriptions: {path: real.csv}
"""


@pytest.fixture
def mesh(folder):
    mesh = billing_mesh(folder)
    mesh.write("billing/domain.yaml", DOMAIN)
    production = {"alerts": {"heartbeat": "${PING}"}}
    environments = {"production": production, "staging": None}
    mesh.update("mesh.yaml", alerts={"recurring": {"count": 9}}, environments=environments)
    return mesh


def errors(mesh):
    return [f"{f.place}: {f.message}" for f in mesh.open().findings if f.severity == "error"]


@pytest.mark.parametrize(
    ("name", "heartbeat", "source"),
    [
        ("", None, ("sample.csv", ("NA",))),
        ("staging", None, ("sample.csv", ("NA",))),
        ("production", "${PING}", ("real.csv", ())),
    ],
)
def test_an_environment_replaces_whole_entries(mesh, monkeypatch, name, heartbeat, source):
    monkeypatch.setenv("DMESH_ENV", name)
    opened = mesh.open()
    assert (opened.settings.alerts.heartbeat, opened.settings.alerts.recurring.count) == (
        heartbeat,
        9,
    )
    built_from = opened.products[SUBSCRIPTIONS].build.source
    assert (built_from.path, built_from.nulls) == source
    assert not errors(mesh)


def test_a_fault_in_another_environment_is_an_error_that_stops_nothing_here(mesh, monkeypatch):
    mesh.edit("billing/domain.yaml", "path: real", "paht: real")
    assert errors(mesh) == [
        "contracts/billing/domain.yaml:9: Unknown key 'paht'. Did you mean 'path'?"
    ]
    assert not mesh.open().unregistered
    monkeypatch.setenv("DMESH_ENV", "production")
    assert list(mesh.open().unregistered) == [SUBSCRIPTIONS]


def test_an_environment_cannot_change_who_reads_what(mesh):
    mesh.write("billing/domain.yaml", DOMAIN + "    grants: []\n")
    [error] = errors(mesh)
    assert error.endswith(":10: 'grants' cannot be set here. Use 'sources' or 'products'.")


def test_a_misspelled_environment_never_falls_back(mesh, monkeypatch):
    mesh.edit("billing/domain.yaml", "production", "producton")
    assert "Did you mean 'production'?" in errors(mesh)[0]
    monkeypatch.setenv("DMESH_ENV", "prodution")
    with pytest.raises(DmeshError, match="Did you mean 'production'"):
        mesh.open()


def test_trino_needs_a_shared_catalog(mesh):
    mesh.update("mesh.yaml", environments={"production": {"engine": {"trino": {"url": "${URL}"}}}})
    assert "storage.catalog" in errors(mesh)[0]
