"""A column's type, from `logicalType`, `physicalType` and the options that refine them."""

import re
from dataclasses import replace
from zoneinfo import ZoneInfo, available_timezones

from dmesh_dagster.contracts.dateformats import EPOCHS, from_strftime, translate
from dmesh_dagster.contracts.model import Column, DataType, Kind
from dmesh_dagster.contracts.node import Node
from dmesh_dagster.contracts.physical import Physical, read_physical
from dmesh_dagster.contracts.suggest import closest, fold, hint

MAX_PRECISION = 38

_KINDS = {kind.value: kind for kind in Kind if kind is not Kind.ANY}
HOLDERS = {"properties": Kind.OBJECT, "items": Kind.ARRAY, "map": Kind.MAP}
_ISO_NAMES = ("date", "time", "datetime", "iso", "iso8601", "rfc3339")
_WIDTHS = {
    Kind.INTEGER: [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64, 128)],
    Kind.NUMBER: ["f32", "f64"],
}
_VECTOR_ELEMENTS = {
    "float32": DataType(kind=Kind.NUMBER, bits=32),
    "float64": DataType(kind=Kind.NUMBER, bits=64),
    "float16": DataType(kind=Kind.NUMBER, bits=32, physical="float16"),
    "bfloat16": DataType(kind=Kind.NUMBER, bits=32, physical="bfloat16"),
    "int8": DataType(kind=Kind.INTEGER, bits=8),
    "uint8": DataType(kind=Kind.INTEGER, bits=8, signed=False),
    "binary": DataType(kind=Kind.INTEGER, bits=8, signed=False, physical="binary"),
}


def read_type(node: Node, options: Node) -> tuple[DataType, int | None]:
    """The type without its nested columns, and the length that its physical type allows."""
    logical, written = node.scalar("logicalType"), node.text("physicalType")
    if written is None and logical and "(" in logical:
        written = logical  # logicalType: decimal(10,2)
    physical = read_physical(written or "")
    kind = _kind(node, logical, physical)
    if kind is Kind.DATE and _holds_time(node, options, physical):
        kind = Kind.TIMESTAMP
    if kind is Kind.NUMBER and physical.kind is Kind.INTEGER and not options.has("format"):
        kind = Kind.INTEGER  # a number that is stored as one holds no fraction
    type = _sized(node, DataType(kind=kind, physical=physical.name or None), physical)
    if kind in _WIDTHS:
        type = _with_width(options, type)
    elif kind is Kind.DATE:
        type = replace(type, format=_format(options, kind), default_zone=_zone(options))
    elif kind in (Kind.TIMESTAMP, Kind.TIME):
        zoned, zone = options.flag("timezone"), _zone(options)
        if zone and kind is Kind.TIME:
            options.leave("A time with no date has no fixed offset in a zone.", "defaultTimezone")
        type = replace(type, format=_format(options, kind), zoned=zoned, default_zone=zone)
    elif kind is Kind.VECTOR:
        type = replace(type, items=_vector_element(options))
    return type, physical.length if kind is Kind.STRING else None


def _kind(node: Node, logical: str | None, physical: Physical) -> Kind:
    if logical is None:
        implied = (kind for key, kind in HOLDERS.items() if node.has(key))
        return next(implied, physical.kind)
    if logical in _KINDS:
        return _KINDS[logical]
    kind = _KINDS.get(logical.strip().lower()) or read_physical(logical).kind
    if kind is Kind.ANY:
        message = f"{logical!r} is not a logicalType. {hint(logical, _KINDS)}"
        node.error("unknown-type", message, "logicalType")
    else:
        message = f"{logical!r} is not a logicalType, and is read as {kind.value!r}. Write that."
        node.warn("nonstandard", message, "logicalType")
    return kind


def _holds_time(node: Node, options: Node, physical: Physical) -> bool:
    """ODCS v3.0 has no timestamp, and writes one as a date with a longer format or type."""
    format = from_strftime(str(options.data.get("format"))[:200])
    if fold(format) == "datetime" or ((pattern := translate(format)) and "hour" in pattern.parts):
        return True
    timed = physical.kind is Kind.TIMESTAMP or format in EPOCHS
    return timed and node.reading.label.startswith("v3.0")


def _sized(node: Node, type: DataType, physical: Physical) -> DataType:
    if type.kind not in _WIDTHS:
        return type
    if physical.precision is None or physical.scale is None:
        same = physical.kind is type.kind
        return replace(type, bits=physical.bits, signed=physical.signed) if same else type
    if physical.precision > MAX_PRECISION:
        node.leave(f"A precision above {MAX_PRECISION} digits is not checked.", "physicalType")
    elif physical.scale > physical.precision or not physical.precision:
        message = f"{physical.name} holds no value. Write decimal(all digits, decimal places)."
        node.unreadable("unreadable-value", message, "physicalType")
    elif type.kind is Kind.INTEGER and physical.scale < physical.precision:
        return replace(type, precision=physical.precision - physical.scale, scale=0)
    else:
        return replace(type, precision=physical.precision, scale=physical.scale)
    return type


def _with_width(options: Node, type: DataType) -> DataType:
    width = options.scalar("format")
    if width is None:
        return type
    if width not in _WIDTHS[type.kind]:
        message = f"{width!r} is not a format of {type.kind}s. {hint(width, _WIDTHS[type.kind])}"
        options.error("invalid-value", message, "format")
        return type
    return replace(type, bits=int(width[1:]), signed=width[0] != "u")


def _format(options: Node, kind: Kind) -> str | None:
    """None for ISO 8601, which is always read."""
    format = options.scalar("format")
    if format is None or fold(format) in _ISO_NAMES:
        return None
    if format in EPOCHS and kind is not Kind.TIME:
        return format
    if len(format) > 200 or translate(from_strftime(format)) is None:
        fix = "Use JDK letters, such as dd/MM/yyyy."
        if re.search("epoch|unix|milli|second|%s", format.lower()) and kind is not Kind.TIME:
            fix = f"For a count from 1970, write {' or '.join(EPOCHS)}."
        message = f"The format {format!r} cannot be read. {fix}"
        options.unreadable("unreadable-value", message, "format")
        return None
    return from_strftime(format)


def _zone(options: Node) -> str | None:
    """None for UTC, which is the default."""
    zone = options.scalar("defaultTimezone")
    if zone is None or zone.upper() in ("UTC", "ETC/UTC", "Z"):
        return None
    try:
        return ZoneInfo(zone).key
    except (KeyError, ValueError, OSError):
        match = closest(zone, sorted(available_timezones()))
        fix = f"Did you mean {match!r}?" if match else "Use an IANA name such as Europe/Paris."
        message = f"{zone!r} is not a time zone. {fix}"
        options.unreadable("unreadable-value", message, "defaultTimezone")
        return None


def _vector_element(options: Node) -> Column:
    element = options.scalar("elementType") or "float32"
    if element not in _VECTOR_ELEMENTS:
        message = f"{element!r} is not an elementType. {hint(element, _VECTOR_ELEMENTS)}"
        options.error("invalid-value", message, "elementType")
    type = _VECTOR_ELEMENTS.get(element, DataType(kind=Kind.NUMBER))
    return Column(name="items", type=type, required=True, place=options.place("elementType"))
