"""Converting contracts is left to datacontract-cli, so it must read ours."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.checks import peer
from benchmarks.measure import NO_TELEMETRY
from dmesh_dagster.contracts.loader import require

pytestmark = pytest.mark.slow

EXAMPLES = sorted((Path(__file__).parents[2] / "contracts").glob("*/*.odcs.yaml"))


def assert_it_converts(path):
    def datacontract(*arguments):
        command, environment = [peer("datacontract"), *arguments, path], os.environ | NO_TELEMETRY
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    datacontract("lint")
    converted = datacontract("export", "jsonschema")
    assert all(f'"{column.name}"' in converted for column in require(path).tables[0].columns)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_it_reads_the_example_mesh(path):
    assert_it_converts(path)


def test_it_reads_a_draft(draft, write):
    rows = "".join(f"{i},{'AB'[i % 2]},{i}.50,2{i}.02.2026,{'x' * (i % 2)}\n" for i in range(6))
    _, contract = draft(write("orders.csv", f"id,status,price,day,note\n{rows}"))
    assert_it_converts(contract.place.file)
