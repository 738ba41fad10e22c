"""How a fault stops a product."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dmesh_dagster.contracts.findings import Finding, Severity
from dmesh_dagster.mesh.model import Mesh, Unregistered

Faults = Mapping[str, Sequence[Finding]]  # by product key


def with_faults(mesh: Mesh, faults: Faults, others: Iterable[Finding] = ()) -> Mesh:
    """Adds findings to the mesh. A served product with an error among its own is unregistered."""
    products, unregistered = dict(mesh.products), dict(mesh.unregistered)
    for key, findings in faults.items():
        errors = tuple(finding for finding in findings if finding.severity is Severity.ERROR)
        if errors and (product := products.pop(key, None)):
            file = product.contract.place.file
            unregistered[key] = Unregistered(key, product.team or None, file, errors, product)
        elif errors and (entry := unregistered.get(key)):
            unregistered[key] = replace(entry, errors=tuple(dict.fromkeys(entry.errors + errors)))
    found = dict.fromkeys([*mesh.findings, *others, *(f for own in faults.values() for f in own)])
    ordered = sorted(found, key=lambda finding: (str(finding.place.file), finding.place.line))
    return replace(mesh, products=products, unregistered=unregistered, findings=tuple(ordered))
