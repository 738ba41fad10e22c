"""Whether each product's SQL and rules can run on the engine of every environment."""

from dataclasses import replace

from dmesh_dagster.contracts.findings import Finding, Severity, refusal
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.mesh.dialects import engine_dialect, engine_dialects, inputs_of, translate
from dmesh_dagster.mesh.model import Mesh, Product, SqlBuild
from dmesh_dagster.mesh.settings.files import Dialect
from dmesh_dagster.mesh.stopping import with_faults
from dmesh_dagster.mesh.trino_rules import rules_beyond_trino


def for_engine(mesh: Mesh) -> Mesh:
    """Translates its transforms, and stops the products that cannot run on its engine."""
    here = engine_dialect(mesh.settings)
    ported = {product.key: _ported(mesh, product, here) for product in mesh.all_declared()}
    mesh = replace(mesh, products={key: ported[key][0] for key in mesh.products})
    return with_faults(mesh, {key: faults for key, (_, faults) in ported.items()})


def findings_elsewhere(mesh: Mesh) -> list[Finding]:
    """What could not run in another environment. It is slow, and stops nothing in this one."""
    return [
        finding
        for engine in engine_dialects(mesh) - {engine_dialect(mesh.settings)}
        for product in mesh.all_declared()
        for finding in _ported(mesh, product, engine)[1]
    ]


def _ported(mesh: Mesh, product: Product, engine: Dialect) -> tuple[Product, list[Finding]]:
    build, faults = product.build, []
    if engine == "trino" and build:
        beyond = rules_beyond_trino(product.table)
        faults = [Finding("dialect", Severity.ERROR, place, why) for place, why in beyond]
    if not isinstance(build, SqlBuild) or build.written_in == engine:
        return product, faults
    try:
        sql = translate(build.sql, build.written_in, engine, build.file, inputs_of(mesh, product))
    except DmeshError as error:
        return product, [*faults, replace(refusal(error, build.file), rule="dialect")]
    return replace(product, build=replace(build, sql=sql)), faults
