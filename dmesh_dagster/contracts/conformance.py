"""How a contract departs from the standard's schema, beyond what reading it has reported.

A departure is a warning, unless it would lose a rule.
"""

from typing import Any

from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.contracts.misplaced import explain_key
from dmesh_dagster.contracts.node import Keys, Reading
from dmesh_dagster.contracts.standard import Schema, Shape, odcs_schema, shape_of
from dmesh_dagster.contracts.suggest import hint
from dmesh_dagster.contracts.values import as_text, read_boolean, read_number

_COLUMNS = ("SchemaProperty", "SchemaItemProperty")
_READ_ELSEWHERE = {("DataQuality", "validValues")}  # v3.0 only, so not in the current schema
_OPEN_IN_V30 = ("DataQuality", "ServiceLevelAgreementProperty")  # any key was valid in them
_SINCE = {
    "v3.1.0": ("relationships", "metric", "logicalType: timestamp", "logicalType: time"),
    "v3.2.0": (
        *("enum", "synonyms", "context", "semanticType", "deprecated"),
        *("logicalType: map", "logicalType: vector"),
    ),
}
_NAMES = {"object": "a mapping", "array": "a list", "boolean": "true or false", "string": "text"}


def check_conformance(reading: Reading) -> None:
    _Walk(reading).visit(reading.document.data, odcs_schema(), ())


class _Walk:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.too_new = {
            feature: version
            for version, features in _SINCE.items()
            for feature in features
            if "v3" < reading.label < version
        }

    def visit(self, value: Any, schema: Schema, keys: Keys) -> None:
        shape = shape_of(schema)
        if isinstance(value, dict) and shape.keys:
            self._mapping(value, shape, keys)
        elif isinstance(value, list) and shape.items:
            for index, item in enumerate(value):
                self.visit(item, shape.items, (*keys, index))
        elif shape.types and not _fits(value, shape.types):
            self._wrong_type(value, shape, keys)
        elif shape.choices and value not in shape.choices:
            message = f"{value!r} is not a {keys[-1]} of ODCS. {hint(str(value), shape.choices)}"
            if keys[-1] != "metric":  # reading it knows more spellings, and has reported others
                self._warn(keys, message)

    def _mapping(self, mapping: dict[str, Any], shape: Shape, keys: Keys) -> None:
        previous = ""
        for key, value in mapping.items():
            if key in shape.keys:
                previous = key
                self.visit(value, shape.keys[key], (*keys, key))
                if self.too_new:
                    self._check_age(key, value, keys)
            elif (shape.name, key) not in _READ_ELSEWHERE:
                self._unknown(key, value, previous, shape, (*keys, key))
        if missing := [key for key in shape.required if key not in mapping]:
            self._warn((*keys, missing[0]), f"ODCS requires {' and '.join(missing)} here.")

    def _unknown(self, key: str, value: Any, previous: str, shape: Shape, keys: Keys) -> None:
        part = "property" if shape.name in _COLUMNS else shape.name if keys[1:] else "contract"
        message, loses_rule = explain_key(key, value, previous, part, shape.keys)
        if loses_rule and part in _OPEN_IN_V30 and self.reading.label.startswith("v3.0"):
            self.reading.leave(keys, message)
            loses_rule = self.reading.in_mesh
        severity = Severity.ERROR if loses_rule else Severity.WARNING
        self.reading.report(keys, "unknown-key", severity, message)

    def _wrong_type(self, value: Any, shape: Shape, keys: Keys) -> None:
        name = next(key for key in reversed(keys) if isinstance(key, str))
        if value is None:
            subject = name if keys[-1] == name else f"An entry of {name}"
            self._warn(keys, f"{subject} is empty, so it is ignored. Give it a value or remove it.")
        elif name != "enum":
            wanted = " or ".join(sorted({_NAMES.get(type, "a number") for type in shape.types}))
            subject = name if keys[-1] == name else f"each entry of {name}"
            self._warn(keys, f"In ODCS, {subject} is {wanted}.")
        one_entry = isinstance(value, dict) and not all(type(v) is dict for v in value.values())
        if one_entry and shape.items and name != "customProperties":
            self.visit(value, shape.items, (*keys, 0))

    def _check_age(self, key: str, value: Any, keys: Keys) -> None:
        feature = f"{key}: {value}" if key == "logicalType" else key
        if version := self.too_new.pop(feature, None):
            message = f"`{feature}` is newer than {self.reading.label}, but is read."
            self._warn((*keys, key), f"{message} Write `apiVersion: {version}`.")

    def _warn(self, keys: Keys, message: str) -> None:
        self.reading.report(keys, "nonstandard", Severity.WARNING, message)


def _fits(value: Any, types: set[str]) -> bool:
    if value is None or isinstance(value, dict | list):
        return ("null" if value is None else "object" if type(value) is dict else "array") in types
    if "string" in types:
        return True
    if "boolean" in types:
        return read_boolean(as_text(value)) is not None
    return bool(types & {"number", "integer"}) and read_number(as_text(value)) is not None
