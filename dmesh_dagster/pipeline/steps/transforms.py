"""Running a team's SQL or Python in this process."""

import inspect
import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import sqlglot
from duckdb import DuckDBPyConnection

from dmesh_dagster.engines.duckdb import describe_error
from dmesh_dagster.engines.functions import run_file
from dmesh_dagster.engines.sql import quote_name
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.model import PythonBuild, SqlBuild
from dmesh_dagster.pipeline.load import Load, LoadFailure, PassingFailure
from dmesh_dagster.pipeline.outcome import Fault
from dmesh_dagster.pipeline.sandbox import STATIC_ERRORS, tables_read
from dmesh_dagster.pipeline.steps.transform_errors import explain, require_declared

FUNCTION = "build"
_RESULT = "_dmesh_result"


def run_query(load: Load, con: DuckDBPyConnection, build: SqlBuild) -> str:
    """Returns the name of a table that holds the result."""
    sql = build.sql
    if load.ws.mesh.settings.engine.trino:  # a preview of a mesh that runs on Trino
        sql = sqlglot.transpile(sql, read="trino", write="duckdb")[0]
    try:
        require_declared(load, tables_read(con, sql, build.file), build.file)
        con.execute(f"CREATE TEMP TABLE {_RESULT} AS {sql}")
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        failure = DmeshError(describe_error(error), file=build.file)
        raise LoadFailure(failure, Fault.PLATFORM) from None
    except duckdb.Error as error:
        kind, _, message = str(error).partition(": ")
        found = re.search(r"^LINE (\d+):", message, re.MULTILINE)
        static, line = isinstance(error, STATIC_ERRORS), int(found[1]) if found else None
        raise explain(load, kind, message, build.file, static=static, line=line) from None
    return _RESULT


def call_function(load: Load, con: DuckDBPyConnection, build: PythonBuild) -> Any:
    function = _find_function(load, build.file)
    names = [read.name for read in load.product.reads]
    arguments = {
        parameter.name: _read_input(con, name, parameter)
        for parameter, name in _match_inputs(function, names, build.file).items()
    }
    result = _guarded(load, build.file, lambda: function(**arguments))
    if not hasattr(result, "__arrow_c_stream__"):
        raise DmeshError(
            f"{function.__name__}() returned {type(result).__name__}.",
            fix="Return a pandas DataFrame or an Arrow table.",
            file=build.file,
            line=inspect.unwrap(function).__code__.co_firstlineno,
        )
    return result


def _find_function(load: Load, file: Path) -> Callable[..., Any]:
    module = _guarded(load, file, lambda: run_file(file), static=True)
    own = {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    }
    if FUNCTION not in own and len(own) != 1:
        fix = f"Define {FUNCTION}(), with a parameter for each of the product's `inputs`."
        raise DmeshError("It is not clear which function builds the product.", fix=fix, file=file)
    return own.get(FUNCTION) or own.popitem()[1]


def _match_inputs(
    function: Callable[..., Any], inputs: list[str], file: Path
) -> dict[inspect.Parameter, str]:
    """A parameter takes the input that it is named after. The others take the rest, in order."""
    parameters = [
        p for p in inspect.signature(function).parameters.values() if p.default is p.empty
    ]
    if len(parameters) != len(inputs):
        raise DmeshError(
            f"{function.__name__}() takes {len(parameters)} inputs; `inputs` lists {len(inputs)}.",
            fix="Give it one parameter for each.",
            file=file,
            line=inspect.unwrap(function).__code__.co_firstlineno,
        )
    left, matched = list(inputs), {}
    for parameter in parameters:
        named = [name for name in left if parameter.name in _spellings(name)]
        if len(named) == 1:
            matched[parameter] = left.pop(left.index(named[0]))
    return matched | dict(zip((p for p in parameters if p not in matched), left, strict=True))


def _spellings(key: str) -> set[str]:
    full = {key.partition(".")[2], key.replace(".", "_")}
    return full | {re.sub(r"_v\d+$", "", name) for name in full}


def _read_input(con: DuckDBPyConnection, key: str, parameter: inspect.Parameter) -> Any:
    import pandas as pd
    import pyarrow as pa

    name = ".".join(map(quote_name, key.split(".", 1)))
    table: pa.Table = con.sql(f"SELECT * FROM {name}").to_arrow_table()
    if parameter.annotation in (pa.Table, "pa.Table", "pyarrow.Table"):
        return table
    # Without these, a null would turn whole numbers into floats.
    exact = {
        pa.int32(): pd.Int32Dtype(),
        pa.int64(): pd.Int64Dtype(),
        pa.bool_(): pd.BooleanDtype(),
    }
    return table.to_pandas(types_mapper=exact.get)


def _guarded(load: Load, file: Path, code: Callable[[], Any], *, static: bool = False) -> Any:
    try:
        return code()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        failure = explain(
            load,
            type(error).__name__,
            str(error),
            file,
            static=static or isinstance(error, ImportError | NameError),
            line=lines[-1] if lines else getattr(error, "lineno", None),
            details=traceback.format_exc(),
        )
        if isinstance(error, ConnectionError | TimeoutError):
            failure = PassingFailure(failure, Fault.TRANSFORM)
        raise failure from None
