"""What a product can be drafted from."""

import glob
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

from dmesh_dagster.engines.duckdb import connect
from dmesh_dagster.engines.files import find_files
from dmesh_dagster.engines.options import ReadOptions
from dmesh_dagster.onboarding.draft import Draft
from dmesh_dagster.onboarding.from_data import draft_from_data
from dmesh_dagster.onboarding.from_dbt import draft_from_dbt
from dmesh_dagster.onboarding.source import Source
from dmesh_dagster.onboarding.writing import relative


@dataclass(frozen=True)
class Origin:
    name: str
    draft: Callable[[Path, datetime], Draft]  # given the domain's folder, and the time


def find_origin(given: str, table: str | None, options: ReadOptions) -> Origin:
    if given.lower().endswith((".yml", ".yaml")):
        name, draft = draft_from_dbt(Path(given), table)
        return Origin(name, lambda folder, now: draft)
    return _files(Path(given).expanduser(), options)


def _files(path: Path, options: ReadOptions) -> Origin:
    first = find_files([path])[0].path
    with first.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    is_json = not {".json", ".jsonl", ".ndjson"}.isdisjoint(map(str.lower, first.suffixes))
    path = path.parent.resolve() / path.name
    plain = [part for part in path.parts if not glob.has_magic(part) or path.exists()]
    settings = {key: value for key, value in asdict(options).items() if value}

    def draft(folder: Path, now: datetime) -> Draft:
        # The domain's folder may not exist yet, so the path cannot go through it.
        with connect() as con:
            source = Source(
                con,
                {"path": str(path), **settings},
                "typed" if is_parquet else "json" if is_json else "text",
            )
            drafted = draft_from_data(source, now)
        source.settings["path"] = relative(path, folder)
        return drafted

    return Origin(plain[-1].partition(".")[0], draft)
