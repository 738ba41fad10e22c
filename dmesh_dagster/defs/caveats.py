"""The check that keeps a product from looking green while it is marked or has an incident."""

from collections.abc import Sequence

import dagster as dg

from dmesh_dagster.alerts.incidents import Incident, incidents_by_table, open_incidents
from dmesh_dagster.alerts.runs import RUN_CAUSES
from dmesh_dagster.defs.names import as_text, asset_key, check_name
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.versions import Version

_NAME = "caveats"


def caveats_spec(product: Product) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(
        check_name(product, _NAME),
        asset=asset_key(product.key),
        description="Fails while the table is provisional or degraded, or an incident touches it.",
    )


def caveats_result(
    product: Product, version: Version | None, touching: Sequence[Incident]
) -> dg.AssetCheckResult:
    """Red for an incident of its own, and yellow for a mark or an incident that it waits for."""
    marks = version.marks if version else {}
    lines = [f"{mark.capitalize()}: {reason}" for mark, reason in marks.items()]
    lines += [f"Incident {each.id}: {each.headline}." for each in touching]
    is_own = any(each.table == product.key for each in touching)
    return dg.AssetCheckResult(
        asset_key=asset_key(product.key),
        check_name=check_name(product, _NAME),
        passed=not lines,
        severity=dg.AssetCheckSeverity.ERROR if is_own else dg.AssetCheckSeverity.WARN,
        description=as_text("\n\n".join(lines) or "It has none."),
    )


def current_caveats(
    ws: Workspace, product: Product, *, published: bool = False
) -> dg.AssetCheckResult:
    """A publication ends the incidents of earlier runs, though the monitor has yet to see it."""
    with ws.state.connect() as connection:
        touching = incidents_by_table(open_incidents(connection))[product.key]
    standing = [each for each in touching if not (published and each.cause in RUN_CAUSES)]
    return caveats_result(product, ws.version(product.key), standing)
