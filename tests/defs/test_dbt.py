import subprocess
import sysconfig
from pathlib import Path

import dagster as dg
import duckdb
import pytest

from dmesh_dagster.defs import with_contract
from tests.support.meshes import column, contract

pytestmark = pytest.mark.dbt


@pytest.mark.parametrize(("status", "passes"), [("PAID", True), ("LOST", False)])
def test_a_contract_on_a_dbt_model(folder, write, monkeypatch, status, passes):
    from dagster_dbt import DbtCliResource, dbt_assets

    monkeypatch.setenv("DO_NOT_TRACK", "1")
    database, program = folder / "shop.duckdb", Path(sysconfig.get_path("scripts"), "dbt")
    write(
        "dbt_project.yml", "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}"
    )
    write(
        "profiles.yml", f"shop: {{target: a, outputs: {{a: {{type: duckdb, path: {database}}}}}}}"
    )
    write("models/orders.sql", f"select '{status}' as status")
    write("models/refunds.sql", "select 1 as id")
    file = write(
        "orders.odcs.yaml", contract("shop.orders_v1", [column("status", enum=[{"value": "PAID"}])])
    )
    subprocess.run([program, "parse", "--quiet"], check=True)

    @dbt_assets(manifest=folder / "target/manifest.json")
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    def read_orders():
        with duckdb.connect(database, read_only=True) as con:
            return con.sql("from orders").df()

    @dg.asset(deps=["orders"])
    def report(): ...

    assets = with_contract(models, file, data=read_orders)
    dbt = DbtCliResource(project_dir=folder, dbt_executable=str(program))
    result = dg.materialize([*assets, report], resources={"dbt": dbt}, raise_on_error=False)

    checks = {each.check_name: each for each in result.get_asset_check_evaluations()}
    assert checks["status"].passed == passes and (passes or "LOST" in checks["status"].description)
    assert result.is_node_success("report") == passes
    assert assets[0].get_asset_spec(dg.AssetKey("orders")).owners == ["team:shop"]
