"""How a product's SLAs are measured."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from dmesh_dagster.contracts.durations import parse_duration
from dmesh_dagster.mesh.settings.base import Settings


def _read_interval(value: object) -> timedelta:
    interval = value if isinstance(value, timedelta) else parse_duration(str(value))
    if not interval:
        raise ValueError(f"{value!r} is not a length of time. Write it like 30 min, 4 h or 7 d.")
    return interval


def _read_moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(
            f"{value!r} is not a time. Write it like 2026-07-01 or 2026-07-01T22:00:00+02:00."
        ) from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Interval = Annotated[timedelta, BeforeValidator(_read_interval)]
_Moment = Annotated[datetime, BeforeValidator(_read_moment)]


class Pause(Settings):
    start: _Moment = Field(alias="from")
    """When the pause begins. A time with no offset is in UTC."""
    until: _Moment
    """When the SLAs apply again."""
    reason: str
    """What consumers see in `dmesh status`."""

    @model_validator(mode="after")
    def _ends_later(self) -> Self:
        if self.until <= self.start:
            raise ValueError("`until` must be later than `from`.")
        return self


class Reconciling(Settings):
    query: str | None = None
    """SQL over source.<name> that returns one row: row_count, and <aggregate>_<column>."""
    every: Interval | None = None
    """How often to reconcile. The default is once after each publication."""


class Monitoring(Settings):
    every: Interval = timedelta(minutes=5)
    """How often the table is probed."""
    reconcile: Reconciling = Reconciling()
    """How the authoritative figures for a correctness SLA are found."""
    pauses: tuple[Pause, ...] = ()
    """Planned times that do not count against the SLAs."""
