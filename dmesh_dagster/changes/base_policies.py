"""The registration checklist as the gate applies it: also under the base's policies."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from dmesh_dagster.changes.checklist import change_findings
from dmesh_dagster.contracts.findings import Finding, Severity
from dmesh_dagster.governance.registration import register
from dmesh_dagster.mesh.files import MeshFiles
from dmesh_dagster.mesh.model import Mesh
from dmesh_dagster.mesh.settings.governing import PolicySettings

S = TypeVar("S", bound=PolicySettings)


def under_base_policies(base: Mesh, loaded: Mesh, head: Mesh, now: datetime) -> list[Finding]:
    """What would stop a product if the change had left the policies and exceptions alone."""
    settings = _with_policies(loaded.settings, base.settings, "exceptions", "platform", "privacy")
    entities = base.settings.entities | settings.entities
    settings = settings.model_copy(update={"entities": entities})
    domains = dict(loaded.domains)
    for name in domains.keys() & base.domains.keys():
        earlier = _with_policies(domains[name].settings, base.domains[name].settings)
        domains[name] = replace(domains[name], settings=earlier)
    if (settings, domains) == (loaded.settings, loaded.domains):
        return []
    stopped = register(replace(loaded, settings=settings, domains=domains), now).unregistered
    why = " The base's policies apply, so merge an exception or a looser policy by itself first."
    reported = set(head.findings)
    return [
        replace(error, message=error.message + why)
        for key, entry in stopped.items()
        for error in entry.errors
        # A looser policy or an exception is how a product that the base stops gets going again.
        if error not in reported and not _stopped_before(base, key, error)
    ]


def _stopped_before(base: Mesh, key: str, error: Finding) -> bool:
    errors = base.unregistered[key].errors if key in base.unregistered else ()
    return any((known.rule, known.message) == (error.rule, error.message) for known in errors)


def _with_policies(settings: S, source: S, *more: str) -> S:
    names = (*PolicySettings.model_fields, *more)
    return settings.model_copy(update={name: getattr(source, name) for name in names})


def split_by_blame(
    findings: Iterable[Finding], base: Mesh, base_files: MeshFiles, head: Mesh
) -> tuple[list[Finding], int]:
    """The findings that are this change's, and how many errors are not: those block nobody else."""

    def identity(finding: Finding) -> object:
        return finding.rule, finding.severity, finding.place.file, finding.message

    known = {identity(f) for f in (*base.findings, *change_findings(base, base_files))}
    before, after = (
        {product.contract.place.file: product.contract for product in mesh.all_declared()}
        for mesh in (base, head)
    )
    edited = {file for file, contract in after.items() if contract != before.get(file)}
    brought, earlier = [], 0
    for finding in dict.fromkeys(findings):
        is_error = finding.severity is Severity.ERROR
        if identity(finding) not in known or (is_error and finding.place.file in edited):
            brought.append(finding)
        elif is_error:
            earlier += 1
    return brought, earlier
