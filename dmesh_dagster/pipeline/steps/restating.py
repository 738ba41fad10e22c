"""Finding the published partitions whose rows a batch would change."""

from dmesh_dagster.engines.sql import quote_name, quote_text
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.mesh.modes import TIMES
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.periods import FORMATS, periods_of
from dmesh_dagster.storage.versions import PUBLISHED_AT


def partitioning(product: Product) -> dict[str, str]:
    """Iceberg's transform for each column of the partition key."""
    timed = {column.name for column in product.table.columns if column.type.kind in TIMES}
    period = product.settings.partitions.period
    return {name: period if name in timed else "identity" for name in product.table.partition_key}


def partition_values(load: Load, alias: str) -> list[str]:
    """SQL for the name of each part of a row's partition."""
    return [
        f"strftime({alias}.{quote_name(name)}, {quote_text(FORMATS[transform])})"
        if transform in FORMATS
        else f"CAST({alias}.{quote_name(name)} AS VARCHAR)"
        for name, transform in partitioning(load.product).items()
    ]


def restated_periods(load: Load, old: str, new: str) -> tuple[str, ...]:
    """Filling up a period that was still open when it was published restates nothing."""
    assert load.writer.previous
    table = load.product.table
    stored = {column.name for column in load.writer.previous.contents.columns}
    row = ", ".join(quote_name(column.name) for column in table.columns if column.name in stored)
    name = f"concat_ws('/', {', '.join(partition_values(load, 'part'))})"
    ended = "true"
    if periods := periods_of(load.product):
        start = f"date_trunc('{periods.unit}', {quote_name(periods.column)})"
        ended = f"{PUBLISHED_AT} >= {start} + INTERVAL 1 {periods.unit}"
    found = load.con.execute(
        f"""WITH sides AS (
            SELECT {name} AS name, hash({row}) AS row, -1 AS n, {ended} AS ended FROM {old} part
            UNION ALL SELECT {name}, hash({row}), 1, false FROM {new} part
        ), rows AS (SELECT name, sum(n) AS n, bool_or(ended) AS ended FROM sides GROUP BY name, row)
        SELECT name FROM rows GROUP BY name
        HAVING min(n) < 0 OR (max(n) > 0 AND bool_or(ended)) ORDER BY name"""
    ).fetchall()
    if found and any(c.sensitive for c in table.columns if c.name in table.partition_key):
        return (f"{len(found)} of its partitions",)
    return tuple(period for (period,) in found)
