"""Summaries that have no value when there is nothing to summarise."""

from collections.abc import Iterable
from datetime import timedelta
from statistics import median


def percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def median_seconds(lengths: Iterable[timedelta]) -> float | None:
    seconds = [max(length.total_seconds(), 0) for length in lengths]
    return median(seconds) if seconds else None
