"""What a policy is, and what it may look at."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from dmesh_dagster.contracts.findings import Place
from dmesh_dagster.governance.conflicts import Conflict, conflicts
from dmesh_dagster.mesh.entities import Bridge, KeyColumn, bridges, key_columns
from dmesh_dagster.mesh.model import Mesh, Product, SourceBuild
from dmesh_dagster.mesh.settings.governing import Mode


@dataclass(frozen=True)
class Miss:
    """One way in which a product falls short. The message says what to do."""

    place: Place
    message: str


@dataclass(frozen=True)
class Context:
    """The mesh, with the facts about all of it that are worked out only once."""

    mesh: Mesh
    now: datetime

    @cached_property
    def key_columns(self) -> Mapping[str, tuple[KeyColumn, ...]]:
        return key_columns(self.mesh)

    @cached_property
    def bridges(self) -> tuple[Bridge, ...]:
        return bridges(self.mesh)

    @cached_property
    def conflicts(self) -> Mapping[str, list[Conflict]]:
        by_product: dict[str, list[Conflict]] = {}
        for conflict in conflicts(self.mesh):
            by_product.setdefault(conflict.subject.product.key, []).append(conflict)
        return by_product

    @cached_property
    def depended_on(self) -> frozenset[str]:
        return frozenset(key for other in self.mesh.all_declared() for key in other.dependencies)

    @cached_property
    def sensitive_sources(self) -> Mapping[tuple[str, str, str], str]:
        """The sensitive column that is loaded from each (domain, source.<name>, column)."""
        return {
            (p.domain, f"source.{p.build.name}".lower(), c.name.lower()): f"{p.key}.{c.name}"
            for p in self.mesh.all_declared()
            if isinstance(p.build, SourceBuild)
            for c in p.table.columns
            if c.sensitive
        }

    def refused_for(self, rule: str, product: Product) -> Iterator[Miss]:
        """The misses of a policy that loading has already had to apply."""
        entry = self.mesh.unregistered.get(product.key)
        return (Miss(e.place, e.message) for e in (entry.errors if entry else ()) if e.rule == rule)


Check = Callable[[Product, Context], Iterable[Miss]]


@dataclass(frozen=True)
class Policy:
    name: str
    default: Mode
    purpose: str
    check: Check
    fixed: bool  # nothing could run without it, so no setting or exception lifts it
    private: bool  # an exception is the privacy team's to approve
    # Another team's edit can cause a miss, so one fails `lint` but stops no publication.
    shared: bool
    of_build: bool  # it cannot be judged while the product's build does not load


def policy(
    name: str,
    default: Mode,
    purpose: str,
    *,
    fixed: bool = False,
    private: bool = False,
    shared: bool = False,
    of_build: bool = False,
) -> Callable[[Check], Policy]:
    return lambda check: Policy(name, default, purpose, check, fixed, private, shared, of_build)
