"""An incident's state machine: which steps are due, given what was done and the clock."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from dmesh_dagster.mesh.settings.alerting import Escalation


class Step(StrEnum):
    ONCALL = "oncall"
    LEAD = "lead"
    MANAGER = "manager"
    AUTHORITY = "authority"
    RESOLUTION = "resolution"


class State(StrEnum):
    OPEN = "open"
    ACKNOWLEDGED = "acknowledged"  # someone has it, so it does not escalate
    SILENCED = "silenced"  # nobody new is told
    RESOLVED = "resolved"


@dataclass(frozen=True, kw_only=True)
class Progress:
    opened_at: datetime
    taken: tuple[Step, ...] = ()
    recurring: bool = False  # which brings the authority in at once
    acknowledged_until: datetime | None = None
    silenced_until: datetime | None = None
    closed_at: datetime | None = None

    def state(self, now: datetime) -> State:
        if self.closed_at:
            return State.RESOLVED
        if self.silenced_until and now < self.silenced_until:
            return State.SILENCED
        if self.acknowledged_until and now < self.acknowledged_until:
            return State.ACKNOWLEDGED
        return State.OPEN


def due_steps(progress: Progress, escalation: Escalation, now: datetime) -> tuple[Step, ...]:
    """The steps to take now, in order. A hold delays a step and never drops it."""
    if progress.closed_at:
        return () if Step.RESOLUTION in progress.taken else (Step.RESOLUTION,)
    now = max(now, progress.opened_at)  # the clock of another machine may be ahead
    return tuple(step for step, at in coming_steps(progress, escalation) if at <= now)


def coming_steps(progress: Progress, escalation: Escalation) -> list[tuple[Step, datetime]]:
    """The steps of an open incident that are not yet taken, and when each is due."""
    delays = {
        Step.ONCALL: timedelta(),
        Step.LEAD: escalation.lead,
        Step.MANAGER: escalation.manager,
        Step.AUTHORITY: timedelta() if progress.recurring else escalation.authority,
    }
    coming = []
    for step, delay in delays.items():
        holds = [progress.silenced_until]
        if step is not Step.ONCALL:
            holds.append(progress.acknowledged_until)
        if step not in progress.taken:
            coming.append((step, max([progress.opened_at + delay, *filter(None, holds)])))
    return sorted(coming, key=lambda pair: pair[1])
