"""What each spelling loads as."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.contracts.model import Kind, Limit, Metric, Operator, Threshold
from tests.support.contracts import column_of, contract_of

ENUM = "enum: [{value: A}, {value: NO}]"
OPTIONS = "logicalTypeOptions"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ENUM, "enum: [A, NO, null]"),
        (ENUM, f"{OPTIONS}: {{enum: [A, NO]}}"),
        (ENUM, "customProperties: [{property: enum, value: [A, NO]}]"),
        (ENUM, """customProperties: [{property: enum, value: '["A", "NO"]'}]"""),
        (ENUM, "quality: [{rule: validValues, validValues: [A, NO]}]"),
        (ENUM, "quality: [{rule: validValues, validValues: [A, NO], mustBeLessThan: 1}]"),
        (ENUM, "quality: [{metric: invalidValues, arguments: {validValues: [A, NO]}, mustBe: 0}]"),
        ("quality: [{metric: duplicateValues, mustBe: 0}]", "quality: {rule: duplicateCount}"),
        (
            "quality: [{metric: nullValues, mustBeLessThan: 5, unit: percent, type: library}]",
            "quality: [{metric: nullValues, mustBeLessThan: 5.0%, severity: error}]",
        ),
        ("physicalType: int", "physicalType: INTEGER, logicalType: integer"),
        ("physicalType: 'NUMERIC(10, 2)'", "physicalType: 'decimal(10,2)', logicalType: number"),
        ("physicalType: VARCHAR(3)", f"physicalType: text, {OPTIONS}: {{maxLength: 3}}"),
        ("logicalType: integer", "logicalType: int"),
        ("required: true", "required: Yes"),
        (
            f"logicalType: timestamp, {OPTIONS}: {{format: dd/MM/yyyy'T'HH:mm}}",
            f"logicalType: date, {OPTIONS}: {{format: '%d/%m/%YT%H:%M'}}",
        ),
        ("classification: PII", "classification: pii"),
        ("", "required: false, unique: null, deprecated: false, primaryKeyPosition: -1, tags: []"),
        (
            f"logicalType: number, {OPTIONS}: {{maximum: 9, exclusiveMinimum: 0}}",
            f"logicalType: number, {OPTIONS}: {{minimum: 0.0, exclusiveMinimum: true, maximum: 9}}",
        ),
        (
            "logicalType: object, properties: [{name: a, required: true}]",
            f"properties: [{{name: a}}], {OPTIONS}: {{required: [a]}}",
        ),
        ("relationships: [{to: t.id}]", "relationships: [{to: /schema/t/properties/id}]"),
    ],
)
def test_two_spellings_of_one_meaning_are_equal(one, other):
    assert contract_of(one) == contract_of(other)


@pytest.mark.parametrize(
    "template",
    [
        "businessName: #",
        "x-vendor: #",
        "customProperties: [{property: p, value: 1, description: #}]",
        "synonyms: [{synonym: s, locale: #}]",
        "quality: [{type: custom, engine: soda, implementation: #}]",
        "quality: [{metric: unheardOf, mustBe: #}]",
        "quality: [{rule: validValues, validValues: [A], description: #}]",
        "relationships: [{to: elsewhere.#}]",
        f"logicalType: string, {OPTIONS}: {{pattern: (?=#)}}",
    ],
)
def test_an_edit_to_what_is_not_enforced_still_changes_the_model(template):
    assert contract_of(template.replace("#", "a")) != contract_of(template.replace("#", "b"))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("physicalType: smallint unsigned", {"kind": Kind.INTEGER, "bits": 16, "signed": False}),
        (f"physicalType: bigint, {OPTIONS}: {{format: u8}}", {"bits": 8, "signed": False}),
        ("logicalType: integer, physicalType: NUMBER(10)", {"precision": 10, "scale": 0}),
        ("logicalType: 'decimal(9,3)'", {"kind": Kind.NUMBER, "precision": 9, "scale": 3}),
        ("logicalType: string, physicalType: int", {"kind": Kind.STRING, "bits": None}),
        ("physicalType: timestamp(3) with time zone", {"kind": Kind.TIMESTAMP, "zoned": None}),
        ("physicalType: 'ARRAY<INT>'", {"kind": Kind.ARRAY}),
        ("physicalType: geography", {"kind": Kind.ANY}),
        (f"logicalType: date, {OPTIONS}: {{format: yyyy-MM-dd HH:mm}}", {"kind": Kind.TIMESTAMP}),
    ],
)
def test_types(column, expected):
    type = column_of(column).type
    assert {name: getattr(type, name) for name in expected} == expected


def test_v3_0_spellings():
    contract = contract_of(
        "logicalType: date, physicalType: timestamp",
        api="v3.0.2",
        top="team: [{username: owner@example.com}]\nslaDefaultElement: t.v\n"
        "slaProperties: [{property: ly, value: 4, unit: d}]",
    )
    assert contract.tables[0].columns[1].type.kind is Kind.TIMESTAMP
    (sla,) = contract.slas_of(contract.tables[0], "latency")
    assert (sla.column, sla.duration) == ("v", timedelta(days=4))
    assert contract.rest["team"] == {"members": [{"username": "owner@example.com"}]}


@pytest.mark.parametrize(
    ("kind", "options", "value"),
    [
        ("integer", "minimum: 010", 10),
        ("integer", "minimum: 0.5", Decimal("0.5")),
        ("number", "minimum: 0.1", Decimal("0.1")),
        ("date", "minimum: 2026-03-01", date(2026, 3, 1)),
        ("date", "minimum: 03/04/2026, format: dd/MM/yyyy", date(2026, 4, 3)),
        ("date", "minimum: 2026-04-03, format: dd/MM/yyyy", date(2026, 4, 3)),
        ("time", "minimum: 9:30", time(9, 30)),
        ("time", "minimum: 09:30+02:00", time(7, 30)),
        (
            "timestamp",
            "minimum: 1 Mar 2026 1:00 PM +01:00, format: d MMM yyyy h:mm a XXX",
            datetime(2026, 3, 1, 12, tzinfo=UTC),
        ),
        (
            "timestamp",
            "minimum: 2026-03-01 09:00, defaultTimezone: Asia/Tokyo",
            datetime(2026, 3, 1, tzinfo=UTC),
        ),
    ],
)
def test_a_bound_is_typed_as_its_column_is(kind, options, value):
    (bound,) = column_of(f"logicalType: {kind}, {OPTIONS}: {{{options}}}").constraints
    assert (bound.limit, bound.value, type(bound.value)) == (Limit.MINIMUM, value, type(value))


def test_enum_values_are_typed_as_their_column_is():
    assert column_of("logicalType: string, enum: [010, true]").enum.values == ("010", "true")
    assert column_of("logicalType: integer, enum: [010, 10]").enum.values == (10,)


def test_a_tolerant_or_second_set_of_values_stays_a_rule():
    rule = "{metric: invalidValues, arguments: {validValues: [A]}, mustBe: 0, severity: warn}"
    column = column_of(f"{ENUM}, {OPTIONS}: {{enum: [B]}}, quality: [{rule}]")
    assert column.enum.values == ("A", "NO")
    assert [(rule.valid_values, rule.severity) for rule in column.quality] == [
        (("A",), Severity.WARNING),
        (("B",), Severity.ERROR),
    ]


def test_a_key_follows_its_positions_and_is_required():
    others = "      - {name: w, primaryKey: true, primaryKeyPosition: 1}"
    (table,) = contract_of("primaryKey: true, primaryKeyPosition: 2", others=others).tables
    assert table.primary_key == ("w", "v")
    assert table.column("w").required


def test_a_sql_rule_may_expect_a_truth_and_ignores_its_unit():
    (rule,) = column_of("quality: [{query: select true, mustBe: True, unit: percent}]").quality
    assert (rule.metric, rule.percent) == (Metric.SQL, False)
    assert rule.thresholds == (Threshold(Operator.EQUAL, True),)


def test_relationships_resolve_ids_and_keep_other_files_as_written():
    (table, _) = contract_of(
        "relationships: [{to: '../a.yaml#/schema/x/properties/y',"
        " customProperties: [{property: severity, value: warning}]}]",
        table="relationships: [{from: [t.id, t.v], to: [schema/u1/properties/a1, u.b]}]",
        others="  - {name: u, id: u1, properties: [{name: a, id: a1}, {name: b}]}",
    ).tables
    assert [
        (link.columns, link.target_file, link.target_table, link.target_columns, link.severity)
        for link in table.relationships
    ] == [
        (("v",), "../a.yaml", "x", ("y",), Severity.WARNING),
        (("id", "v"), None, "u", ("a", "b"), Severity.ERROR),
    ]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("freshness, value: 25h", {"property": "latency", "duration": timedelta(hours=25)}),
        ("latency, value: 1, unit: d, element: v", {"table": "t", "column": "v"}),
        ("latency, value: PT1H, element: t", {"table": "t", "column": None}),
        ("frequency, value: daily", {"duration": timedelta(days=1)}),
        ("retention, value: unlimited", {"duration": None, "text": "unlimited"}),
        ("availability, value: 99.9%", {"percent": Decimal("99.9")}),
        ("av, value: 0.999", {"property": "availability", "percent": Decimal("99.9")}),
        ("correctness, value: 0.1, unit: percent", {"percent": Decimal("0.1")}),
        ("endOfLife, value: 2030-01-01", {"moment": datetime(2030, 1, 1, tzinfo=UTC)}),
        ("timeOfAvailability, value: 09:00-08:00", {"text": "09:00-08:00"}),
    ],
)
def test_slas(written, expected):
    top = f"slaProperties: [{{property: {written}}}]"
    contract = contract_of("logicalType: timestamp", top=top)
    assert {name: getattr(contract.slas[0], name) for name in expected} == expected
    assert not contract.unenforced
