"""On generated contracts and data, pandera's backend and the SQL backend give the same report."""

import random

import pytest

from tests.support.checking import by_both, frame_of, load

BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
NUMBERS = [0, 1, -1, 2, 10, 0.1, 0.25, 0.3, 2.5, -0.5, 1e-7, 1e18]
WORDS = ["", "a", "A", "ab", " a", "a\n", "it's", "東京", "NA", "12", "a@b.c", "\\"]
DAYS = ["2025-12-31", "2026-01-01", "2026-02-28"]
MOMENTS = ["2026-01-01T00:00:00Z", "2026-01-01T01:00:00+01:00", "2025-12-31T23:59:59.5Z"]
NUMBER_OPTIONS = dict.fromkeys(BOUNDS, NUMBERS) | {"multipleOf": [0.1, 0.25, 2, 5]}
TEXT_OPTIONS = {
    "minLength": [1, 2],
    "maxLength": [1, 2],
    "pattern": ["a", "^a$", r"^\d+$", r"\s", "^.{2}$"],
    "format": ["email", "byte"],
}
# A type, the values that fit it, and the options that it takes.
SCALARS = [
    ({"logicalType": "string"}, WORDS, TEXT_OPTIONS),
    ({"logicalType": "integer"}, [0, 1, -1, 2, 10, 2**40], NUMBER_OPTIONS),
    ({"logicalType": "number"}, NUMBERS, NUMBER_OPTIONS),
    ({"logicalType": "number", "physicalType": "float4"}, NUMBERS, NUMBER_OPTIONS),
    ({"logicalType": "number", "physicalType": "decimal(6,2)"}, NUMBERS[:10], NUMBER_OPTIONS),
    ({"logicalType": "boolean"}, [True, False], {}),
    ({"logicalType": "date"}, DAYS, dict.fromkeys(BOUNDS, DAYS)),
    ({"logicalType": "timestamp"}, MOMENTS, dict.fromkeys(BOUNDS, MOMENTS)),
]
MISFITS = ["abc", 3.7, "2026-02-30", [1], {"x": 1}]


def some(rng, items, chance):
    return [item for item in items if rng.random() < chance]


def threshold(rng):
    operator = rng.choice(["mustBe", "mustBeLessThan", "mustBeGreaterThan", "mustBeBetween"])
    percent = rng.random() < 0.3
    value = rng.choice([10, 25, 50] if percent else [0, 0, 1, 2])
    return {
        operator: [value, 2 * value + 3] if operator == "mustBeBetween" else value,
        "unit": "percent" if percent else "rows",
        "severity": rng.choice(["error", "warning"]),
    }


def scalar(rng):
    type, values, options = rng.choice(SCALARS)
    chosen = {name: rng.choice(options[name]) for name in some(rng, options, 0.3)}
    metrics = [
        {"metric": "nullValues"},
        {"metric": "duplicateValues"},
        {"metric": "missingValues", "arguments": {"missingValues": rng.sample(values, 1)}},
        {"metric": "invalidValues", "arguments": {"validValues": rng.sample(values, 2)}},
    ]
    quality = [metric | threshold(rng) for metric in some(rng, metrics, 0.25)]
    enum = (
        {"enum": [{"value": each} for each in rng.sample(values, 2)]} if rng.random() < 0.2 else {}
    )
    rules = {"logicalTypeOptions": chosen, "quality": quality, **enum}
    return type | rules, lambda: rng.choice(values)


def column(rng, depth=0):
    """A property, and a function that draws a cell for it."""
    shape = rng.choice(["array", "object"]) if depth < 2 and rng.random() < 0.2 else None
    if shape is None:
        declared, fitting = scalar(rng)
    else:
        inner, draw = column(rng, depth + 1)
        if shape == "array":
            options = dict(
                some(rng, [("minItems", 1), ("maxItems", 2), ("uniqueItems", True)], 0.4)
            )
            declared = {"logicalType": shape, "items": inner, "logicalTypeOptions": options}
        else:
            declared = {"logicalType": shape, "properties": [{"name": "x", **inner}]}

        def fitting():
            return [draw() for _ in range(rng.randrange(4))] if shape == "array" else {"x": draw()}

    def cell():
        return rng.choices([fitting(), None, rng.choice(MISFITS)], [14, 3, 1])[0]

    return declared | dict.fromkeys(some(rng, ["required", "unique"], 0.25), True), cell


SEEDS = [*range(20), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 120))]


@pytest.mark.parametrize("seed", SEEDS)
def test_both_backends_give_the_same_verdicts_counts_and_values(seed):
    rng = random.Random(seed)
    drawn = {name: column(rng) for name in "abc"}
    key = some(
        rng, [name for name in drawn if drawn[name][0]["logicalType"] in ("string", "integer")], 0.5
    )
    properties = [
        {"name": name, **each, "primaryKey": name in key} for name, (each, _) in drawn.items()
    ]
    pairs = {"metric": "duplicateValues", "arguments": {"properties": ["a", "b"]}} | threshold(rng)
    table = {"name": "t", "properties": properties, "quality": some(rng, [pairs], 0.5)}
    head = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": "t", "status": "active"}
    rows = rng.choice([0, 1, 12, 12, 40])
    frame = frame_of(**{name: [draw() for _ in range(rows)] for name, (_, draw) in drawn.items()})
    assert by_both(load(head | {"version": "1.0.0", "schema": [table]}), frame).rows == rows
