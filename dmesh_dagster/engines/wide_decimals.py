"""Decimals of over 38 digits as text. DuckDB would read them as floats, which changes digits."""

import pyarrow as pa

from dmesh_dagster.engines.types import MAX_DIGITS


def with_wide_as_text(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(_field, schema))


def _field(field: pa.Field) -> pa.Field:
    return field.with_type(_type(field.type))


def _type(type: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal256(type):
        narrow = type.precision <= MAX_DIGITS
        return pa.decimal128(type.precision, type.scale) if narrow else pa.string()
    if pa.types.is_struct(type):
        return pa.struct(map(_field, type))
    if pa.types.is_map(type):
        return pa.map_(_field(type.key_field), _field(type.item_field))
    if hasattr(type, "value_field"):  # a list of any kind
        item = _field(type.value_field)
        return type if item == type.value_field else pa.large_list(item)
    return type
