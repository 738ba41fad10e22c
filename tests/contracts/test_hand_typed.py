import pytest

from tests.support.contracts import contract_text, loaded

NOW = "2026-06-01T12:00:00Z"


def test_a_number_that_is_stored_as_an_integer_holds_no_fraction(dmesh, write):
    contract = write("c.yaml", contract_text("logicalType: number, physicalType: smallint"))
    data = write("d.csv", "id,v\n1,3.0\n2,1.5\n3,40000\n")
    [violation] = dmesh("check", contract, data, "--format", "json").json["violations"]
    assert {each["value"] for each in violation["values"]} == {"1.5", "40000"}


@pytest.mark.parametrize(("zone", "code"), [("America/Los_Angeles", 0), ("Asia/Tokyo", 1)])
def test_a_dates_age_counts_from_midnight_in_its_zone(dmesh, write, zone, code):
    column = f"logicalType: date, logicalTypeOptions: {{defaultTimezone: {zone}}}"
    sla = "slaProperties: [{property: latency, value: 6h, element: t.v}]"
    contract = write("c.yaml", contract_text(column, top=sla))
    data = write("d.csv", "id,v\n1,2026-06-01\n2,2026-05-30 00:00:00\n")
    ran = dmesh("check", contract, data, "--now", NOW, "--strict")
    assert ran.code == code, ran.text


def test_a_bare_pattern_inside_braces_is_told_to_be_quoted():
    [finding] = loaded("logicalType: string, logicalTypeOptions: {pattern: ^[A-Z]{2}$}").findings
    assert "holds a bracket in quotes" in finding.message


def test_an_integer_has_only_the_digits_before_a_decimals_point(dmesh, write):
    contract = write("c.yaml", contract_text("logicalType: integer, physicalType: 'decimal(5,2)'"))
    data = write("d.csv", "id,v\n1,999\n2,1000\n")
    [violation] = dmesh("check", contract, data, "--format", "json").json["violations"]
    assert violation["values"] == [{"value": "1000", "count": 1}]
