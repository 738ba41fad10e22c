"""One pass of the monitor. Any number can run at once, since all state is in the database."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime

from dmesh_dagster.alerts.announcements import queue_announcements
from dmesh_dagster.alerts.breaches import note_breaches
from dmesh_dagster.alerts.delivery import Delivery, deliver, deliveries
from dmesh_dagster.alerts.heartbeat import beat
from dmesh_dagster.alerts.incidents import (
    Condition,
    Incident,
    clear_condition,
    find_incidents,
    open_incidents,
    raise_condition,
)
from dmesh_dagster.alerts.registrations import note_registrations
from dmesh_dagster.alerts.runs import RUN_CAUSES, note_attempts
from dmesh_dagster.alerts.status_table import write_status_table
from dmesh_dagster.alerts.steps import STEPS
from dmesh_dagster.alerts.telling import tell
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.pipeline.sla.measure import CHEAP, COSTLY, Measurement
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.locks import Busy
from dmesh_dagster.storage.state.incidents import incidents

_PROBING_SECONDS, _RECONCILING_SECONDS = 15, 10  # what is left over goes first in the next pass


@dataclass
class Pass:
    measurements: list[Measurement] = field(default_factory=list)
    open: list[Incident] = field(default_factory=list)  # all that are open now
    opened: list[Incident] = field(default_factory=list)
    closed: list[Incident] = field(default_factory=list)
    sent: list[Delivery] = field(default_factory=list)
    undelivered: list[Delivery] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # of the monitor itself


def monitor_pass(ws: Workspace, now: datetime) -> Pass:
    done = Pass()
    with ws.state.connect() as connection:
        before = {incident.id for incident in open_incidents(connection)}
    for step in (note_registrations, note_attempts, *STEPS):
        with _guarded(ws, step.__name__, now, done):
            step(ws, now)
    with _guarded(ws, "probe_tables", now, done):
        done.measurements += note_breaches(ws, now, CHEAP, seconds=_PROBING_SECONDS)
    tell(ws, now)
    done.sent += deliver(ws, now)
    # Last, so that a slow source delays no other alert. One monitor at a time is enough.
    with suppress(Busy), ws.locks.hold("reconciliation", seconds=0):  # noqa: SIM117
        with _guarded(ws, "reconcile", now, done):
            done.measurements += note_breaches(ws, now, COSTLY, seconds=_RECONCILING_SECONDS)
    with _guarded(ws, "write_status_table", now, done):
        write_status_table(ws, now)
    if tell(ws, now):
        done.sent += deliver(ws, now)
    done.faults += filter(None, [beat(ws, now)])
    with ws.state.connect() as connection:
        done.open, done.undelivered = open_incidents(connection), deliveries(connection)
        done.opened = [incident for incident in done.open if incident.id not in before]
        gone = before - {incident.id for incident in done.open}
        done.closed = find_incidents(connection, incidents.c.id.in_(gone))
    return done


def after_run(ws: Workspace, now: datetime) -> Mapping[str, int]:
    """Alerts on what runs have recorded. Gives each table's incident, or the one it waits for."""
    note_registrations(ws, now)
    if published := note_attempts(ws, now):
        note_breaches(ws, now, CHEAP, tables=published, seconds=_PROBING_SECONDS)
    queue_announcements(ws, now)
    tell(ws, now)
    deliver(ws, now)
    write_status_table(ws, now)
    with ws.state.connect() as connection:
        found = sorted(
            open_incidents(connection),
            key=lambda each: (each.cause in RUN_CAUSES, each.last_seen_at),
        )
    waiting = {table: incident.id for incident in found for table in incident.held_back}
    return waiting | {incident.table: incident.id for incident in found}


@contextmanager
def _guarded(ws: Workspace, name: str, now: datetime, done: Pass) -> Iterator[None]:
    """A step that crashes stops no other, and is the platform's incident until it works again."""
    try:
        yield
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        # An unforeseen error's own text could hold a cell or a secret.
        unforeseen = f"{type(error).__name__} at {where.filename}:{where.lineno}"
        cause = str(error) if isinstance(error, DmeshError | OSError) else unforeseen
        summary = f"could not {name.replace('_', ' ')}"
        condition = Condition(
            table="monitor", cause=name, team=None, summary=summary, details=[cause]
        )
        done.faults.append(f"The monitor {summary}: {cause}")
        with ws.state.begin() as connection:
            raise_condition(connection, ws.mesh, condition, now)
    else:
        with ws.state.begin() as connection:
            clear_condition(connection, "monitor", name, "The step works again.", now)
