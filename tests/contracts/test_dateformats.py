from datetime import datetime

import pytest

from dmesh_dagster.contracts.dateformats import to_iso, translate

MOMENT = datetime(2026, 12, 25, 10, 11, 13)


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("dd/MM/yyyy HH:mm:ss", "25/12/2026 10:11:13"),
        ("dd/mm/yyyy hh:mm:ss", "25/12/2026 10:11:13"),
        ("mm/dd/yyyy HH:mm:ss", "12/25/2026 10:11:13"),
        ("DD/MM/YYYY HH:MM:SS", "25/12/2026 10:11:13"),
        ("yyyy/MM/dd HH:mm:SS", "2026/12/25 10:11:13"),
        ("YYYYMMDDHHMMSS", "20261225101113"),
        ("dd-mmm-yyyy HH.mm.ss", "25-Dec-2026 10.11.13"),
        ("yyyy年MM月dd日 HH時mm分ss秒", "2026年12月25日 10時11分13秒"),
        ("HH:mm:ss mm/dd/yyyy", "10:11:13 12/25/2026"),
    ],
)
def test_letters_are_read_as_people_mean_them(format, text):
    assert datetime.fromisoformat(to_iso(text, format)) == MOMENT


@pytest.mark.parametrize(
    "format", ["yyyy[-MM-dd][/MM/dd]", "yyyy dd", "HH:ss", "yyyy-MM-dd HH.MM", "HH:mm.SSS"]
)
def test_a_format_that_would_lose_a_part_cannot_be_read(format):
    assert translate(format) is None
