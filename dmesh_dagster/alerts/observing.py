"""Turning the last look at each observed table into incidents."""

from dataclasses import fields
from datetime import datetime

from dmesh_dagster.alerts.incidents import IS_OPEN, Condition, find_incidents, sync_conditions
from dmesh_dagster.checks.render import describe_violation
from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.pipeline.observed import NOTICE, Look, last_looks
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state.incidents import incidents
from dmesh_dagster.storage.state.monitoring import take_turn


def note_looks(ws: Workspace, now: datetime) -> None:
    served, looks = ws.served(), last_looks(ws)
    breaches = [
        _breach(served[key], look) for key, look in looks.items() if look.report and not look.passed
    ]
    unread = [_unread(served[key], look) for key, look in looks.items() if look.error]
    with ws.state.begin() as connection:
        take_turn(connection, now)
        # A table that cannot be read has not shown that it is mended.
        unknown = incidents.c.table_name.in_([each.table for each in unread])
        standing = find_incidents(connection, IS_OPEN, incidents.c.cause == "breach", unknown)
        breaches += [
            Condition(**{f.name: getattr(each, f.name) for f in fields(Condition)})
            for each in standing
        ]
        sync_conditions(connection, ws.mesh, "breach", breaches, "No rule is broken now.", now)
        sync_conditions(connection, ws.mesh, "unreadable", unread, "It can be read again.", now)


def _breach(product: Product, look: Look) -> Condition:
    violations = look.report.violations if look.report else ()
    errors = (describe_violation(each) for each in violations if each.severity is Severity.ERROR)
    return Condition(
        table=product.key,
        cause="breach",
        team=product.team,
        summary="breaks its contract, and its readers see those rows",
        details=[*errors, NOTICE],
        run_id=look.run_id,
    )


def _unread(product: Product, look: Look) -> Condition:
    return Condition(
        table=product.key,
        cause="unreadable",
        team=product.team,
        summary="could not be read, so it was not checked",
        details=(look.error or "").splitlines(),
        tell_consumers=False,
        run_id=look.run_id,
    )
