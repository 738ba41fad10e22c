"""The frozen form of a mesh: who owns what, how it is built, and who reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dmesh_dagster.contracts.findings import Finding, Place
from dmesh_dagster.contracts.model import Contract, Table
from dmesh_dagster.mesh.settings.building import ProductSettings
from dmesh_dagster.mesh.settings.files import Consumption, DomainFile, MeshFile, TeamFile
from dmesh_dagster.mesh.settings.sources import SourceSettings


@dataclass(frozen=True)
class Team:
    name: str
    settings: TeamFile
    place: Place


@dataclass(frozen=True)
class Domain:
    name: str
    settings: DomainFile
    place: Place

    @property
    def folder(self) -> Path:
        """What the domain's relative paths start from."""
        return self.place.file.parent


@dataclass(frozen=True)
class Consumer:
    team: str
    entry: Consumption
    place: Place


@dataclass(frozen=True)
class SourceBuild:
    name: str
    source: SourceSettings


@dataclass(frozen=True)
class SqlBuild:
    file: Path
    sql: str
    sources: Mapping[str, SourceSettings]  # those that it reads as source.<name>


@dataclass(frozen=True)
class PythonBuild:
    file: Path
    sources: Mapping[str, SourceSettings]  # those that its `inputs` list as source.<name>


Build = SourceBuild | SqlBuild | PythonBuild


@dataclass(frozen=True, kw_only=True)
class Product:
    """One table of one major version of a contract."""

    domain: str
    name: str  # subscriptions_v1
    team: str
    contract: Contract
    table: Table
    settings: ProductSettings
    build: Build | None  # None when dmesh does not build it
    inputs: tuple[str, ...] = ()  # keys of the products that its transform reads
    # The key of each relationship's target, by the relationship's position in the table.
    references: Mapping[int, str] = field(default_factory=dict)
    # For each of its columns, the (product key, column) pairs that it is made from.
    lineage: Mapping[str, frozenset[tuple[str, str]]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """The table's full name: billing.subscriptions_v1."""
        return f"{self.domain}.{self.name}"


@dataclass(frozen=True)
class Unregistered:
    """A product that publishes nothing until its errors are fixed."""

    key: str  # taken from the file's name when the contract does not load
    team: str | None
    file: Path
    errors: tuple[Finding, ...]
    product: Product | None = None  # present when the contract itself loaded


@dataclass(frozen=True, kw_only=True)
class Mesh:
    root: Path  # the contracts folder
    settings: MeshFile
    teams: Mapping[str, Team]
    domains: Mapping[str, Domain]
    products: Mapping[str, Product]  # registered and served, each after what it depends on
    unserved: Mapping[str, Product]  # proposed, draft and retired
    unregistered: Mapping[str, Unregistered]
    consumers: Mapping[str, tuple[Consumer, ...]]  # by product key
    findings: tuple[Finding, ...]
