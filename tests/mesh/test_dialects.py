import pytest

from tests.support.meshes import MRR, MRR_SQL, SUBSCRIPTIONS, billing_mesh, column

TRINO = {
    "engine": {"trino": {"url": "${TRINO_URL}"}},
    "storage": {"catalog": "${CATALOG}", "warehouse": "${WAREHOUSE}"},
}


@pytest.fixture
def mesh(folder):
    return billing_mesh(folder)


def built(mesh):
    return " ".join(mesh.open().products[MRR].build.sql.split())


def test_sql_for_its_own_engine_is_left_as_written(mesh):
    mesh.write(MRR_SQL, sql := f"FROM {SUBSCRIPTIONS} select cents // 2 as cents -- half")
    assert built(mesh) == sql


def test_a_domain_or_a_transform_declares_its_dialect(mesh):
    sql = f"select if(id > 0, cents / 2, fail('x')) as cents from {SUBSCRIPTIONS}"
    mesh.write(MRR_SQL, f"-- dialect: Trino\n{sql}")
    assert all(part in built(mesh) for part in ("// 2", "ERROR('x')"))
    mesh.write(MRR_SQL, sql)
    mesh.update("finance/domain.yaml", dialect="trino")
    assert "// 2" in built(mesh)
    mesh.update("mesh.yaml", **TRINO)
    assert built(mesh) == sql


def test_a_star_stands_for_the_columns_that_the_team_may_read(mesh):
    mesh.update("mesh.yaml", **TRINO)
    mesh.consume("finance", SUBSCRIPTIONS, columns=["id", "cents"])
    mesh.write(MRR_SQL, f"select * exclude (id) from {SUBSCRIPTIONS} s")
    assert built(mesh).startswith('SELECT "s"."cents" AS "cents" FROM')


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("select 1 as n,\njaro_similarity(status, 'a') as cents from T", "no function jaro"),
        ("select 1 as n,\nfirst(cents order by id) as cents from T", "arg_min"),
        ("select 1 as n,\nregexp_replace(status, 'A', '') as cents from T", "regexp_replace"),
        ("select a.cents from T a\nasof join T b on a.id >= b.id", "ASOF"),
        ("select median(cents) as cents from T", "cannot run on Trino"),
        ("select cents from T union by name select cents from T", "BY NAME"),
        ("select cents from T order by all", "ORDER BY ALL"),
        ("select columns('cents') from T", "by pattern"),
        ("select cents from (pivot T on status using sum(id))", "Trino"),
        ("-- dialect: trino\nselect word_stem(status) as cents from T", None),
        ("-- dialect: oracle\nselect cents from T", "no dialect 'oracle'"),
    ],
)
def test_what_cannot_run_on_trino_is_an_error(mesh, sql, says):
    mesh.update("mesh.yaml", **TRINO)
    mesh.write(MRR_SQL, sql.replace(" T", f" {SUBSCRIPTIONS}"))
    errors = [finding for finding in mesh.open().findings if finding.severity == "error"]
    assert [says in error.message for error in errors] == [True] * bool(says), errors
    assert (MRR in mesh.open().unregistered) == bool(says)
    assert all(error.place.line == 2 for error in errors if "\n" in sql and "--" not in sql)


def test_a_laptop_is_told_what_will_not_run_in_production(mesh, dmesh):
    mesh.update("mesh.yaml", environments={"production": TRINO})
    mesh.write(MRR_SQL, f"select median(cents) as cents from {SUBSCRIPTIONS}")
    grant = {"team": "finance", "product": SUBSCRIPTIONS, "row_filter": "jaccard(status, 'A') > 0"}
    mesh.update("billing/domain.yaml", grants=[grant])
    findings = dmesh("lint", "--format", "json").json["findings"]
    assert [f["rule"] for f in findings if f["severity"] == "error"] == ["grant", "dialect"]
    assert MRR in mesh.open().products


def test_a_rule_that_trino_cannot_run_is_never_skipped(mesh):
    mesh.product(
        "billing.a_v1", [column("a", "object", properties=[column("b", unique=True)])], csv=""
    )
    assert "billing.a_v1" in mesh.open().products
    mesh.update("mesh.yaml", **TRINO)
    assert [error.rule for error in mesh.open().unregistered["billing.a_v1"].errors] == ["dialect"]


def test_what_cannot_run_on_duckdb_is_an_error(mesh):
    mesh.write(
        MRR_SQL, f"-- dialect: trino\nselect word_stem(status) as cents from {SUBSCRIPTIONS}"
    )
    [error] = mesh.open().unregistered[MRR].errors
    assert (error.place.line, "no function word_stem" in error.message) == (2, True)
