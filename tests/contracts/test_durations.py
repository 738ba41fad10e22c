from datetime import timedelta

import pytest

from dmesh_dagster.contracts.durations import parse_duration, show_duration


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("25h", "1 d 1 h"),
        ("90 Minutes", "1 h 30 min"),
        ("1h 30min", "1 h 30 min"),
        ("1.5 d", "1 d 12 h"),
        ("PT1M", "1 min"),
        ("P1M", "30 d"),
        ("84 months", "7 y"),
        ("13 mo", "1 y 30 d"),
        ("4 quarters", "1 y"),
        ("P1DT12H", "1 d 12 h"),
        ("hourly", "1 h"),
        ("7 y", "7 y"),
        ("500 ms", "0.5 s"),
        ("0 s", "0 s"),
    ],
)
def test_a_duration_is_read_and_shown(text, shown):
    assert show_duration(parse_duration(text)) == shown
    assert parse_duration(shown) == parse_duration(text)


@pytest.mark.parametrize("text", ["5m", "5", "", "P", "PT", "-1 h", "1,5 h", "soon", "99999999 y"])
def test_what_is_no_duration(text):
    assert parse_duration(text) is None


def test_only_the_two_largest_units_are_shown():
    assert show_duration(timedelta(days=2, minutes=5)) == "2 d"
    assert show_duration(-timedelta(hours=1, minutes=5, seconds=9)) == "-1 h 5 min"
