"""The functions that `dmesh_dagster` offers to a user's own code and tests."""

from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from dmesh_dagster.checks.report import Report
from dmesh_dagster.checks.schema import ContractSchema, build_schema
from dmesh_dagster.checks.standalone import check_files, choose_table
from dmesh_dagster.checks.validate import validate_batch, validate_frame
from dmesh_dagster.contracts.loader import require
from dmesh_dagster.contracts.model import Contract
from dmesh_dagster.engines.duckdb import connect
from dmesh_dagster.engines.files import find_files
from dmesh_dagster.engines.options import ReadOptions
from dmesh_dagster.engines.typed import from_frame

FilePath = str | PathLike[str]


def load_contract(path: FilePath) -> Contract:
    """Reads an ODCS file. Raises DmeshError, with every fault in it, if it cannot be used."""
    return require(Path(path), to_check=True)


def pandera_schema(contract: Contract | FilePath, table: str | None = None) -> ContractSchema:
    """The pandera DataFrameSchema of a table, which needs naming only if there are several."""
    contract = _loaded(contract)
    return build_schema(contract, choose_table(contract, table))


def validate(
    contract: Contract | FilePath,
    data: Any,
    table: str | None = None,
    *,
    now: datetime | None = None,
    **reading: Any,
) -> Report:
    """Checks a DataFrame, an Arrow table, or a file, folder or glob, as `dmesh check` does.

    `reading` takes that command's options for files, such as `nulls=["NA"]`.
    """
    contract, options = _loaded(contract), ReadOptions(**reading)
    chosen = choose_table(contract, table)
    now = now or datetime.now(UTC)
    now = now if now.tzinfo else now.replace(tzinfo=UTC)
    if isinstance(data, pd.DataFrame):
        return validate_frame(contract, chosen, data, now=now, freshness=True)
    with connect() as con:
        if isinstance(data, str | PathLike):
            files = {chosen.name: find_files([Path(data)])}
            return check_files(con, contract, files, options, now=now)[chosen.name]
        batch = from_frame(con, data, chosen)
        return validate_batch(con, contract, chosen, batch, now=now, freshness=True)


def _loaded(contract: Contract | FilePath) -> Contract:
    return contract if isinstance(contract, Contract) else load_contract(contract)
