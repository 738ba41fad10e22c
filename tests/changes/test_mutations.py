"""Random edits to a contract: each is classified, and a small bump changes no verdict on data."""

from dataclasses import fields, is_dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dmesh_dagster.changes.diff import diff
from dmesh_dagster.changes.rules import Bump
from dmesh_dagster.checks.validate import validate_batch
from dmesh_dagster.contracts.loader import parse
from dmesh_dagster.engines.duckdb import connect
from dmesh_dagster.engines.files import read_files
from tests.support.changes import ORDERS, loaded
from tests.support.meshes import NOW

OLD = loaded(ORDERS)
DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
TREE = yaml.dump(yaml.safe_load(ORDERS), Dumper=DUMPER)
VALUES = ("string", "number", "integer", "web", "warning", "In SEK.", "d", 0, 2, 99, True, False)
KEYS = {
    **dict.fromkeys(("required", "unique", "primaryKey", "partitioned", "deprecated"), True),
    **dict.fromkeys(("description", "businessName", "physicalName", "id", "tenant"), "other"),
    "physicalType": "smallint",
    "classification": "internal",
    "severity": "warning",
    "tags": ["new"],
    "enum": [{"value": "1"}],
    "logicalTypeOptions": {"maxLength": 2},
    "customProperties": [{"property": "severity", "value": "warning"}],
    "quality": [{"metric": "duplicateValues", "mustBe": 0}],
}
# Between them the rows keep and break every rule, with values at the edge of each.
ROWS = """\
{"id": 1, "state": "open", "channel": "web", "weight": 1.5, "price": 9.99, "code": "12345678", "items": 1, "phone": "555", "placed": "2026-03-01T00:30:00", "buyer": 70000, "coupon": "a", "address": {"zip": "01234"}, "labels": ["long"]}
{"id": 70000, "state": "done", "channel": "web", "weight": 70000, "items": 70000, "phone": "555", "coupon": "a", "address": {}, "labels": []}
{"id": 70000, "state": "lost", "channel": "app", "weight": "x", "price": 1.001, "code": "123456789", "items": 0, "placed": "soon", "buyer": 1.5}
{"code": "12345678"}
"""  # noqa: E501


def paths(node, path=()):
    items = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    for key, child in items:
        yield (*path, key)
        yield from paths(child, (*path, key))


def fresh():
    return yaml.load(TREE, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def contract_of(tree):
    return parse(yaml.dump(tree, Dumper=DUMPER), Path("orders.odcs.yaml")).contract


@st.composite
def mutants(draw, most):
    tree = fresh()
    for _ in range(draw(st.integers(1, most))):
        *path, key = draw(st.sampled_from([p for p in paths(tree) if p != ("version",)]))
        holder = reduce(getitem, path, tree)
        if draw(st.integers(0, 4)) == 0:
            del holder[key]
        elif isinstance(holder[key], dict):
            name = draw(st.sampled_from(sorted(KEYS)))
            holder[key][name] = yaml.safe_load(yaml.safe_dump(KEYS[name]))
        elif isinstance(holder[key], list):
            holder[key] = draw(st.permutations(holder[key]))
        else:
            holder[key] = draw(st.sampled_from(VALUES))
    contract = contract_of(tree)
    assume(contract is not None)
    return contract


def unordered(value):
    """The model without the order of anything, worked out apart from the diff."""
    if is_dataclass(value):
        return {f.name: unordered(getattr(value, f.name)) for f in fields(value) if f.compare}
    if isinstance(value, tuple | frozenset):
        return sorted((unordered(item) for item in value), key=repr)
    return value


@settings(max_examples=200)
@given(mutants(most=3))
def test_every_difference_is_classified(new):
    differs = unordered(new) != unordered(replace(OLD, version=new.version))
    assert bool(diff(OLD, new, NOW).changes) == differs
    assert bool(diff(new, OLD, NOW).changes) == differs


def test_no_written_value_is_lost_on_its_way_to_the_diff():
    silent = set()
    for *path, key in paths(fresh()):
        tree = fresh()
        holder = reduce(getitem, path, tree)
        if isinstance(value := holder[key], dict | list):
            continue
        holder[key] = not value if isinstance(value, bool) else f"{value}1"
        if (new := contract_of(tree)) and not diff(OLD, new, NOW).changes:
            silent.add(key)
    assert silent <= {"version", "apiVersion", "kind"}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "orders.jsonl"
    path.write_text(ROWS)

    def judge(contract):
        table = contract.table("orders")
        report = validate_batch(con, contract, table, read_files(con, [path], table), now=NOW)
        return {(v.column, v.rule, v.severity, v.count) for v in report.violations}

    with connect() as con:
        yield judge, judge(OLD)


@settings(max_examples=120)
@given(new=mutants(most=2))
def test_data_is_judged_as_before_under_a_patch(judge, new):
    judge, before = judge
    if diff(OLD, new, NOW).required_bump <= Bump.PATCH and new.table("orders") != OLD.tables[0]:
        assert judge(new) == before
