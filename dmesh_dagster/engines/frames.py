"""DataFrames as Arrow tables. DuckDB's own reader guesses an object column's type from a sample."""

import json
import sys
from importlib import import_module
from typing import Any

import pyarrow as pa

from dmesh_dagster.engines.wide_decimals import with_wide_as_text
from dmesh_dagster.errors import DmeshError


def to_arrow(frame: Any) -> pa.Table:
    # Importing it again waits for another thread that may be halfway through it.
    pandas = import_module("pandas") if "pandas" in sys.modules else None
    if pandas and isinstance(frame, pandas.DataFrame):
        named = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(level=named) if named else frame
        columns = [_column(series) for _, series in frame.items()]
        table = pa.table(columns, names=[str(name) for name in frame.columns])
    elif hasattr(frame, "__arrow_c_stream__") and not (pandas and isinstance(frame, pandas.Series)):
        table = pa.table(frame)
    else:
        raise DmeshError(f"Expected a DataFrame or an Arrow table, and got {type(frame).__name__}.")
    names = table.column_names
    if not names:
        raise DmeshError("The data has no columns.", fix="An empty result must still name them.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DmeshError(f"Two columns are called {repeated[0]!r}.", fix="Rename or remove one.")
    return table.cast(with_wide_as_text(table.schema))


def _column(series: Any) -> pa.Array:
    """Cells of several kinds go as JSON, so that each is judged by itself."""
    if series.dtype == object:
        cells = series.dropna()
        kinds = set(map(type, cells))
        # Arrow would give naive and aware datetimes one zone, and dicts one set of keys.
        aware = {getattr(cell, "tzinfo", None) is not None for cell in cells}
        if len(kinds) > 1 or kinds & {dict, list, tuple} or True in aware:
            return _as_json(series)
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return _as_json(series)
    return array.cast(pa.float32()) if array.type == pa.float16() else array


def _as_json(series: Any) -> pa.Array:
    cells = zip(series, series.isna(), strict=True)
    texts = [None if absent else json.dumps(cell, default=_plain) for cell, absent in cells]
    return pa.array(texts, pa.string()).cast(pa.json_())


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
