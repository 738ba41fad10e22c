"""Every policy. A new one is a function under `@policy` in one of these modules."""

from dmesh_dagster.governance.policies import (
    boundaries,
    documentation,
    identity,
    ownership,
    privacy,
    semantics,
    service,
)
from dmesh_dagster.governance.policy import Policy

POLICIES = {
    found.name: found
    for module in (ownership, service, privacy, boundaries, identity, documentation, semantics)
    for found in vars(module).values()
    if isinstance(found, Policy)
}
