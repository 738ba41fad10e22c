"""Incidents as the command line shows them."""

from datetime import datetime, timedelta
from math import floor
from typing import Any

from pydantic_core import to_jsonable_python

from dmesh_dagster.alerts.delivery import deliveries
from dmesh_dagster.alerts.escalation import State, Step, coming_steps
from dmesh_dagster.alerts.incidents import Incident, get_incident, timeline
from dmesh_dagster.alerts.telling import superior_at
from dmesh_dagster.alerts.wording import Wording
from dmesh_dagster.checks.render import printable
from dmesh_dagster.contracts.durations import show_duration
from dmesh_dagster.pipeline.sla.verdicts import show_time
from dmesh_dagster.pipeline.workspace import Workspace


def ago(moment: datetime, now: datetime) -> str:
    minutes = (now - moment) // timedelta(minutes=1)
    if minutes < -1:
        return f"at {show_time(moment)}"
    return f"{show_duration(timedelta(minutes=minutes))} ago" if minutes > 0 else "just now"


def show_share(percent: float) -> str:
    """Rounded down, since 99.999 must not read as 100."""
    return f"{floor(round(percent * 100, 6)) / 100:g}%"


def incident_line(incident: Incident, now: datetime) -> str:
    facts = f"{incident.team or 'platform'}, opened {ago(incident.opened_at, now)}"
    return printable(f"{incident.id:4}  {incident.headline}  ({facts}, {_state(incident, now)})")


def incident_page(ws: Workspace, number: int, now: datetime) -> list[str]:
    with ws.state.connect() as connection:
        incident, events = get_incident(connection, number), timeline(connection, number)
        sent = deliveries(connection, incident_id=number)
    seen = f", seen {incident.occurrences:,} times" if incident.occurrences > 1 else ""
    lines = [f"Incident {number}: {_state(incident, now)}{seen}"]
    lines += Wording(ws.mesh, ws.served(), ws.versions(), incident, now).situation(whole=True)
    lines += ["", "Timeline", *(f"  {show_time(at)}  {text}" for at, text in events)]
    if not incident.closed_at:
        lines += [
            f"  {show_time(at)}  (to come) The {step} is alerted."
            for step, at in coming_steps(incident, ws.mesh.settings.alerts.escalation)
            if step is Step.ONCALL or superior_at(ws.mesh, incident, step)
        ]
    if sent:
        lines += ["", "Messages", *(f"  {each}  {each.title}" for each in sent)]
    if not incident.closed_at:
        lines += ["", f"Next: {_next(incident)}"]
    return [printable(line) for line in lines]


def incident_json(ws: Workspace, number: int, now: datetime) -> dict[str, Any]:
    with ws.state.connect() as connection:
        events = [{"at": at, "text": text} for at, text in timeline(connection, number)]
        more = {"timeline": events, "deliveries": deliveries(connection, incident_id=number)}
        return {**get_incident(connection, number).to_json(now), **to_jsonable_python(more)}


def _state(incident: Incident, now: datetime) -> str:
    state = incident.state(now)
    if state is State.SILENCED and incident.silenced_until:
        return f"silenced by {incident.silenced_by} until {show_time(incident.silenced_until)}"
    if state is State.ACKNOWLEDGED and (until := incident.acknowledged_until):
        return f"acknowledged by {incident.acknowledged_by} until {show_time(until)}"
    return state.value


def _next(incident: Incident) -> str:
    if incident.found_by == "consumer":
        return f"when it is fixed, dmesh incidents resolve {incident.id} 'what was done'"
    if incident.cause == "unregistered":
        return "fix the errors, and check with dmesh lint"
    if incident.found_by == "run" or incident.cause in ("freshness", "correctness", "completeness"):
        return f"fix the cause, then dmesh run {incident.table}"
    return "fix the cause. The monitor then closes the incident."
