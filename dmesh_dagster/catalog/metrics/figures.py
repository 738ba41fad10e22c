"""Summaries that have no value when there is nothing to summarise."""

from collections.abc import Iterable
from datetime import timedelta
from math import floor
from statistics import median


def percent(part: float, whole: float) -> float | None:
    """Rounded down, so that a short breach never reads as 100."""
    return floor(round(1e6 * part / whole, 6)) / 1e4 if whole else None


def median_seconds(lengths: Iterable[timedelta]) -> float | None:
    seconds = [max(length.total_seconds(), 0) for length in lengths]
    return median(seconds) if seconds else None
