"""Small contracts, written as flow-style YAML fragments."""

from pathlib import Path

from dmesh_dagster.contracts.loader import parse


def contract_text(column="", *, table="", top="", api="v3.2.0", others=""):
    """Table `t` has the columns `id` and `v`. `column` is on line 10, and `table` on line 11."""
    return (
        f"apiVersion: {api}\nkind: DataContract\nid: c\nversion: 1.0.0\nstatus: active\n"
        "schema:\n  - name: t\n    properties:\n      - {name: id, logicalType: integer}\n"
        f"      - {{name: v, {column}}}\n    {table}\n{others}\n{top}\n"
    )


def loaded(column="", *, in_mesh=False, **parts):
    return parse(contract_text(column, **parts), Path("c.odcs.yaml"), in_mesh=in_mesh)


def contract_of(column="", **parts):
    result = loaded(column, **parts)
    assert result.contract, result.findings
    return result.contract


def column_of(column, **parts):
    return contract_of(column, **parts).tables[0].columns[1]
