import pytest

import dmesh_dagster

CONTRACT = "contracts/sales/orders_v1.odcs.yaml"


@pytest.fixture(autouse=True)
def drafted(dmesh, write):
    write("orders.csv", "id,qty\n1,5\n2,NA\n")
    dmesh("init", "--email", "data@example.com")
    assert dmesh("new", "orders.csv", "--domain", "sales").code == 0


def test_a_products_own_files_are_read_with_its_sources_settings(dmesh):
    assert dmesh("check", CONTRACT, "orders.csv").code == 0
    assert dmesh_dagster.validate(CONTRACT, "orders.csv").passed


def test_with_no_data_and_no_server_the_source_is_checked(dmesh, write):
    write("orders.csv", "id,qty\n1,5\n2,NA\n3,many\n")
    [violation] = dmesh("check", CONTRACT, "--format", "json").json["violations"]
    assert violation["values"] == [{"value": "many", "count": 1}]


def test_a_flag_wins_over_the_source(dmesh):
    assert dmesh("check", CONTRACT, "--nulls", "-").code == 1


def test_another_file_gets_none_of_the_settings(dmesh, write):
    ran = dmesh("check", CONTRACT, write("other.csv", "id,qty\n1,NA\n"))
    assert ran.code == 1
    assert "--nulls" in ran.out


def test_a_source_with_no_files_asks_for_data(dmesh, folder):
    (folder / "orders.csv").unlink()
    ran = dmesh("check", CONTRACT)
    assert ran.code == 2
    assert "Name the files" in ran.text
