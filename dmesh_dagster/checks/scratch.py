"""Room for the files of one validation, where a locked-down connection may still write."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dmesh_dagster.engines.duckdb import Connection, scratch_file


@contextmanager
def scratch_folder(con: Connection) -> Iterator[Path]:
    folder = scratch_file(con, "")
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
