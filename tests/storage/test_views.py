import subprocess
import sys

import duckdb

from dmesh_dagster.storage import views
from tests.support.meshes import MRR, SUBSCRIPTIONS, billing_mesh
from tests.support.publishing import Publisher, ok

READER = f"""
import duckdb, sys
con = duckdb.connect(sys.argv[1], read_only=True)
for line in sys.stdin:
    print(con.sql("select count(*) from {SUBSCRIPTIONS}").fetchall(), flush=True)
"""


def test_an_open_reader_blocks_nothing_and_keeps_its_version(folder):
    def count():
        print(file=reader.stdin, flush=True)
        return reader.stdout.readline().strip()

    billing = Publisher(billing_mesh(folder), SUBSCRIPTIONS)
    ok(billing.publish())
    command = [sys.executable, "-c", READER, billing.home / "mesh.duckdb"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as reader:
        assert count() == "[(10,)]"
        billing.files.subscriptions(20)
        ok(billing.publish())
        assert count() == "[(10,)]" and billing.rows("count(*)") == [(20,)]


def test_a_publication_makes_only_its_own_views_and_a_lost_file_comes_back(folder, monkeypatch):
    billing = Publisher(billing_mesh(folder), SUBSCRIPTIONS)
    ok(billing.publish())
    ok(billing.publish(MRR))
    made, create = [], views.create
    monkeypatch.setattr(views, "create", lambda con, some: (made.extend(some), create(con, some)))
    ok(billing.publish())
    assert sorted(made) == [SUBSCRIPTIONS, SUBSCRIPTIONS + views.TIMES]
    (billing.home / "mesh.duckdb").write_text("damaged")
    ok(billing.publish())
    assert billing.rows(key=MRR) == [(1000,)]
    (billing.home / "mesh.duckdb").unlink()
    assert billing.ws and billing.rows(key=MRR) == [(1000,)]
    with duckdb.connect(billing.home / "mesh.duckdb", read_only=True) as con:
        [(tags,)] = con.sql("SELECT tags FROM duckdb_databases() WHERE NOT internal").fetchall()
    assert tags["storage_version"].startswith("v1.0.0")
