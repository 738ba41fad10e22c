"""How changes to contracts are classified and routed."""

from datetime import timedelta
from typing import Literal

from pydantic import Field

from dmesh_dagster.mesh.settings.base import Settings
from dmesh_dagster.mesh.settings.monitoring import Interval


class Notice(Settings):
    """How long consumers have between hearing of a change and meeting it."""

    breaking: Interval = timedelta(days=30)
    """From a deprecation to its sunset."""
    addition: Interval | None = None
    """For a new column or value; 7 d is usual. The default is to announce it when it is made."""
    emergency: Interval = timedelta(hours=24)
    """For a break that the authority has waived."""


class RuleOverride(Settings):
    bump: Literal["none", "patch", "minor", "major"] | None = None
    review: bool | None = None


class Changing(Settings):
    notice: Notice = Notice()
    negotiation: Interval = timedelta(days=5)
    """How long teams have to agree before the authority may decide."""
    high_risk_consumers: int = Field(default=5, ge=1)
    """How many affected teams make a break high risk."""
    rules: dict[str, RuleOverride] = {}
    """Another bump or review for a change rule, by its id."""
