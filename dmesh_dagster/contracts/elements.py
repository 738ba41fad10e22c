"""What every part of a contract can carry: id, description, tags and custom properties."""

from collections.abc import Mapping
from typing import Any

from dmesh_dagster.contracts.findings import Severity
from dmesh_dagster.contracts.node import Node
from dmesh_dagster.contracts.values import as_text

_TRUTHS = {"true": True, "false": False}


def read_element(node: Node, **rest: Any) -> dict[str, Any]:
    """The fields of an `Element`. Call it last: it takes every key that is still unread."""
    custom, notes = _custom(node)
    fields = {
        "place": node.place(),
        "id": node.text("id"),
        "description": node.text("description"),
        "tags": _tags(node),
        "custom": custom,
    }
    rest["customProperties"] = notes
    return fields | {"rest": node.rest() | {key: value for key, value in rest.items() if value}}


def custom_entry(node: Node, name: str) -> Node | None:
    entries = node.entries("customProperties", holds_rules=False)
    return next((entry for entry in entries if entry.data.get("property") == name), None)


def severity_of(written: object) -> Severity:
    mild = str(written).strip().lower() in ("info", "warning", "warn")
    return Severity.WARNING if mild else Severity.ERROR


def without(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _tags(node: Node) -> frozenset[str]:
    tags = node.take("tags")
    listed = tags if isinstance(tags, list) else [tags]
    return frozenset(as_text(tag) for tag in listed if isinstance(tag, str | bool))


def _custom(node: Node) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The properties by name, and whatever else their entries say."""
    custom: dict[str, Any] = {}
    notes = []
    for entry in node.entries("customProperties", holds_rules=False):
        name = entry.text("property")
        if name is None:  # written as a plain mapping
            custom |= entry.data if "value" not in entry.data else {}
            continue
        if name in custom:
            entry.warn("duplicate-name", f"{name!r} is set twice; the first value is used.")
        else:
            value = entry.take("value")
            custom[name] = _TRUTHS.get(value.lower(), value) if isinstance(value, str) else value
        if more := entry.rest():
            notes.append({"property": name, **more})
    return custom, notes
