import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from dmesh_dagster.alerts.incidents import IS_OPEN, find_incidents
from dmesh_dagster.alerts.retention import watch_retention
from dmesh_dagster.pipeline import attempt
from dmesh_dagster.pipeline.operations.deletion import delete_rows
from dmesh_dagster.pipeline.operations.maintenance import maintain
from dmesh_dagster.storage.state.announcements import announcements
from dmesh_dagster.storage.state.attempts import attempts, under_way
from tests.support.meshes import MRR, NOW, SUBSCRIPTIONS, MeshFolder, billing_mesh, column
from tests.support.publishing import EVENTS, Publisher, events, ok


def bytes_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def data_files(shop):
    return list((shop.home / "tables").rglob("*.parquet"))


@pytest.fixture
def shop(folder):
    """Three appends, of one row each."""
    shop = events(folder, column("day", "date"), mode="append", cursor="id")
    for number in (1, 2, 3):
        ok(shop.load("id,amount,day", f"{number},1,2026-03-01", run_id=f"run{number}"))
    return shop


def test_rollback_restores_rows_and_cursor_and_goes_further_back_each_time(shop, dmesh):
    assert dmesh("rollback", EVENTS, "--reason", "Bad export").code == 0
    assert shop.rows("id") == [(1,), (2,)]
    assert "Bad export" in shop.state(announcements)[0].body
    dmesh("rollback", EVENTS)
    assert shop.ws.version(EVENTS).cursor == {"id": "1"}
    assert "no version from before" in dmesh("rollback", EVENTS).err
    ok(shop.load("id,amount,day", "2,7,"))
    dmesh("rollback", EVENTS, "--to", 3)
    assert shop.rows("id, amount") == [(1, 1), (2, 1), (3, 1)]
    listed = dmesh("history", EVENTS, "--format", "json").json["versions"]
    assert [version["rows"] for version in listed] == [3, 2, 1, 2, 3, 2, 1]
    assert listed[-1]["run_id"] == "run1" and "rollback to 3" in dmesh("history").out
    assert shop.ws.tables.open(EVENTS).iceberg.scan().to_arrow().num_rows == 3


def test_a_release_takes_two_people_and_degrades_the_table_until_a_clean_load(folder, dmesh):
    def release(*arguments):
        return dmesh("release", SUBSCRIPTIONS, "--by", *arguments)

    billing = Publisher(billing_mesh(folder), SUBSCRIPTIONS)
    billing.files.subscriptions(2, grace=1, extra="1,ACTIVE,1,\n")
    billing.publish()
    assert "cannot be released" in release("owner", "--reason", "Month end").err
    billing.files.subscriptions(2, grace=1)
    billing.publish()
    assert "Nobody has asked" in release("lead", "--approve").err
    assert "GRACE_PERIOD" in release("owner", "--reason", "Month end").out
    assert "someone else" in release("Owner", "--approve").err
    billing.files.subscriptions(50)
    assert release("lead", "--approve").code == 0
    assert billing.rows("count(*)") == [(3,)]
    assert "degraded" in dmesh("query", f"from {SUBSCRIPTIONS}").err
    assert "Month end" in billing.state(announcements)[0].body
    assert "was not refused" in release("lead", "--approve").err
    ok(billing.publish(MRR))
    ok(billing.publish())
    assert not billing.ws.version(SUBSCRIPTIONS).marks


def test_maintenance_compacts_expires_and_deletes_only_after_the_grace(shop):
    shop.load("id,amount,day", "4,x,")
    later = datetime.now(UTC) + timedelta(days=400)
    [tidied, refused] = maintain(shop.ws, later)
    assert "merged 3 files into 1, expired 2 versions" in tidied and "1 refused" in refused
    assert len(data_files(shop)) == 4
    maintain(shop.ws, later + timedelta(days=1))
    assert len(data_files(shop)) == 3  # two of them for the version before
    assert shop.rows("id") == [(1,), (2,), (3,)]
    assert shop.ws.version(EVENTS).published_at == NOW + timedelta(minutes=2)


def test_loads_keep_files_and_versions_bounded(shop, monkeypatch):
    monkeypatch.setattr(attempt, "_MOST_SMALL_FILES", 3)
    shop.files.update("mesh.yaml", storage={"keep_versions": 2})
    ok(shop.load("id,amount,day", "4,1,"))
    assert [each.action for each in shop.ws.tables.open(EVENTS).versions] == ["compaction", "load"]
    assert len(shop.ws.publication(EVENTS).contents.files) == 2


def test_rows_past_retention_raise_an_incident_and_go_only_where_asked(folder):
    def incidents(now):
        watch_retention(ws := shop.ws, now)
        with ws.state.connect() as connection:
            return [each.cause for each in find_incidents(connection, IS_OPEN)]

    slas = [
        {"property": "latency", "value": 2, "unit": "d"},
        {"property": "retention", "value": 30, "unit": "d", "element": "events.day"},
    ]
    shop = events(folder, column("day", "date"), mode="append", keys={"slaProperties": slas})
    source = ("id,amount,day", "1,1,2026-01-01", "2,1,2026-03-01", "3,1,")
    shop.load(*source)
    maintain(shop.ws, NOW)
    assert incidents(NOW) == ["retention"] and len(shop.rows()) == 3
    shop.files.configure(EVENTS, delete_after_retention=True)
    assert "deleted 1 rows" in maintain(shop.ws, NOW)[0]
    assert ok(shop.load(*source)).rows == 2
    assert incidents(NOW + timedelta(hours=2)) == []


def test_deleted_rows_leave_every_version_and_file(folder):
    shop = events(folder, column("name"))
    for names in (["1,1,early"], ["1,1,early", "2,2,zz-erased"], ["2,2,zz-erased", "3,3,other"]):
        ok(shop.load("id,amount,name", *names))
    assert delete_rows(shop.ws, EVENTS, "old.id = 2", NOW, "Asked", at_once=True) == 1
    assert [each.number for each in shop.ws.tables.open(EVENTS).versions] == [1, 4]
    assert shop.rows("id") == [(3,)] and len(data_files(shop)) == 2
    assert not any(b"zz-erased" in data for data in bytes_under(shop.home).values())


@pytest.mark.parametrize("moved", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_copy_never_writes_to_the_original_and_repair_makes_it_whole(
    shop, folder, tmp_path_factory, dmesh, moved
):
    other = tmp_path_factory.mktemp("copy") / "mesh"
    shutil.copytree(folder, other)
    if moved:
        shutil.rmtree(shop.home)
    before = bytes_under(folder / ".dmesh/tables")
    copy = Publisher(MeshFolder(other / "contracts"), EVENTS)
    at = ("--mesh", copy.files.root)
    assert "dmesh repair" in dmesh("maintain", *at).err
    assert dmesh("repair", *at).code == 0
    ok(copy.load("id,amount,day", "4,1,"))
    assert dmesh("rollback", EVENTS, "--to", 2, *at).code == 0
    for days in (400, 402):
        maintain(copy.ws, NOW + timedelta(days=days))
    assert bytes_under(folder / ".dmesh/tables") == before
    shutil.rmtree(shop.home, ignore_errors=True)
    assert copy.rows("id") == [(1,), (2,)]
    assert copy.ws.tables.open(EVENTS).iceberg.scan().to_arrow().num_rows == 2


@pytest.mark.slow
def test_a_copy_that_shares_the_warehouse_is_refused_until_it_has_its_own(
    shop, folder, tmp_path_factory, dmesh
):
    lake, other = tmp_path_factory.mktemp("lake"), tmp_path_factory.mktemp("copy") / "mesh"
    shop.files.update("mesh.yaml", storage={"warehouse": f"{lake}/first"})
    assert dmesh("repair").code == 0
    shutil.rmtree(shop.home / "tables")
    shutil.copytree(folder, other)
    copy = Publisher(MeshFolder(other / "contracts"), EVENTS)
    assert "still uses" in dmesh("repair", "--mesh", other).err
    copy.files.update("mesh.yaml", storage={"warehouse": f"{lake}/second"})
    assert dmesh("repair", "--mesh", other).code == 0
    shutil.rmtree(lake / "first")
    assert len(copy.rows()) == 3


@pytest.mark.slow
def test_a_backup_taken_during_loads_restores(shop, folder, dmesh):
    """The databases are copied first, and the tables after later commits."""
    backup = folder / "backup"
    backup.mkdir()
    for name in ("state.sqlite", "catalog.sqlite"):
        with closing(sqlite3.connect(shop.home / name)) as live:
            live.execute("VACUUM INTO ?", [str(backup / name)])
    for number in range(4, 9):
        ok(shop.load("id,amount,day", f"{number},1,"))
    shutil.copytree(shop.home / "tables", backup / "tables")
    shutil.rmtree(shop.home)
    backup.rename(shop.home)
    assert dmesh("repair").code == 0
    assert len(shop.rows()) == 8 and dmesh("audit", "verify").code == 0


@pytest.mark.slow
def test_a_damaged_table_stops_no_other_command_and_repair_goes_back_a_version(shop, dmesh):
    with shop.ws.state.begin() as connection:
        connection.execute(
            under_way.insert().values(table_name=EVENTS, started_at=NOW, is_load=True)
        )
    max((shop.home / "tables").rglob("*.metadata.json")).write_text('{"cut')
    assert dmesh("query", f"from {EVENTS}").code == 0
    assert "cannot be read" in shop.state(attempts)[-1].error
    assert "dmesh repair" in dmesh("history", EVENTS).err
    assert "Version 3 is lost" in dmesh("repair").out
    assert ok(shop.publish()).rows == 3


def test_lost_databases_and_files_are_reported_and_mended(shop, dmesh):
    for lost in shop.home.glob("catalog.sqlite*"):
        lost.unlink()
    assert "dmesh repair" in shop.publish().error
    for lost in shop.home.glob("state.sqlite*"):
        lost.unlink()
    assert "dmesh repair" in dmesh("history").err
    assert dmesh("repair").code == 0 and len(shop.rows()) == 3
    max(data_files(shop), key=lambda file: file.stat().st_mtime_ns).unlink()
    assert "are missing" in dmesh("query", f"select count(*) from {EVENTS}").err
    repaired = dmesh("repair")
    assert repaired.code == 1 and "dmesh rollback" in repaired.out
    assert dmesh("rollback", EVENTS).code == 0 and len(shop.rows()) == 2
