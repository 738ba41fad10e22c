"""Running a team's SQL or Python, and saying why it failed without quoting a sensitive value."""

import inspect
import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from dmesh_dagster.engines.functions import run_file
from dmesh_dagster.engines.sql import quote_name
from dmesh_dagster.errors import DmeshError, PassingError, location
from dmesh_dagster.governance.access import view_for
from dmesh_dagster.mesh.model import PythonBuild, SqlBuild
from dmesh_dagster.pipeline.load import Load, LoadFailure
from dmesh_dagster.pipeline.outcome import Fault
from dmesh_dagster.pipeline.sandbox import STATIC_ERRORS, tables_read
from dmesh_dagster.pipeline.steps.refusals import keep_error

FUNCTION = "build"
_RESULT = "_dmesh_result"


def run_query(load: Load, con: DuckDBPyConnection, build: SqlBuild) -> str:
    """Returns the name of a table that holds the result."""
    declared = {*load.product.inputs, *(f"source.{name}" for name in build.sources)}
    try:
        if strays := tables_read(con, build.sql, build.file) - {name.lower() for name in declared}:
            raise DmeshError(f"{min(strays)} is not an input of this product.", file=build.file)
        con.execute(f"CREATE TEMP TABLE {_RESULT} AS {build.sql}")
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise LoadFailure(
            DmeshError(_first_lines(error), file=build.file), Fault.PLATFORM
        ) from None
    except duckdb.Error as error:
        line = re.search(r"^LINE (\d+):", str(error), re.MULTILINE)
        static = isinstance(error, STATIC_ERRORS)
        failure = _explain(load, error, str(error), static, build.file, line and int(line[1]))
        on_data = load.product.inputs and not static
        raise LoadFailure(failure, Fault.INPUT if on_data else Fault.TRANSFORM) from None
    return _RESULT


def call_function(load: Load, con: DuckDBPyConnection, build: PythonBuild) -> Any:
    function = _find_function(load, build.file)
    names = [read.name for read in load.product.reads]
    arguments = {
        parameter.name: _read_input(con, name, parameter)
        for parameter, name in _match_inputs(function, names, build.file).items()
    }
    result = _guarded(load, build.file, lambda: function(**arguments), bool(load.product.inputs))
    if not hasattr(result, "__arrow_c_stream__"):
        raise DmeshError(
            f"{function.__name__}() returned {type(result).__name__}.",
            fix="Return a pandas DataFrame or an Arrow table.",
            file=build.file,
            line=inspect.unwrap(function).__code__.co_firstlineno,
        )
    return result


def _find_function(load: Load, file: Path) -> Callable[..., Any]:
    module = _guarded(load, file, lambda: run_file(file), on_data=False)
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


def _guarded(load: Load, file: Path, code: Callable[[], Any], on_data: bool) -> Any:
    try:
        return code()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        static = isinstance(error, SyntaxError | ImportError | NameError)
        failure = _explain(load, error, traceback.format_exc(), static, file, line)
        if isinstance(error, ConnectionError | TimeoutError):
            raise PassingError(failure.cause, fix=failure.fix, file=file, line=line) from None
        raise LoadFailure(
            failure, Fault.INPUT if on_data and not static else Fault.TRANSFORM
        ) from None


def _explain(
    load: Load, error: BaseException, details: str, static: bool, file: Path, line: int | None
) -> DmeshError:
    kind = type(error).__name__
    fix = f"Details are in {location(keep_error(load, details))}."
    if not static and _reads_sensitive_values(load):
        cause = f"{kind}. Its message is left out, as it could quote a sensitive value."
    elif isinstance(error, duckdb.Error):
        cause = _first_lines(error)
    else:
        cause = f"{kind}: {_first_lines(error)}"
    return DmeshError(cause, fix=fix, file=file, line=line)


def _first_lines(error: BaseException) -> str:
    return " ".join(str(error).split("\n\n")[0].split())[:500].rstrip(".") + "."


def _reads_sensitive_values(load: Load) -> bool:
    mesh, product, served = load.ws.mesh, load.product, load.ws.served()
    for read in product.reads:
        if table := served.get(read.name):
            access = view_for(mesh, table, product.team)
            seen = set(access.columns) - access.masked
            made_from = product.row_lineage.union(*product.lineage.values())
            seen &= {*read.columns, *(column for key, column in made_from if key == read.name)}
            if any(column.sensitive and column.name in seen for column in table.table.columns):
                return True
        elif any(  # a source has no contract, so go by what its domain publishes
            column.sensitive
            for other in served.values()
            if other.domain == product.domain
            for column in other.table.columns
        ):
            return True
    return False
