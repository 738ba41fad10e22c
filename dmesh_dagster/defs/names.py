"""Users' names and text, in the forms that Dagster accepts."""

import re

import dagster as dg

from dmesh_dagster.catalog.addresses import asset_path, safe_name

# An underscore inside a word is not emphasis, and escaping it would spoil every column name.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~#]|&(?=\w+;)|(?<![^\W_])_|_(?![^\W_])")


def asset_key(table: str) -> dg.AssetKey:
    return dg.AssetKey(asset_path(table))


def step_name(table: str) -> str:
    return "__".join(safe_name(part) for part in table.split(".", 1))


def as_text(text: str) -> str:
    """For a field that the UI renders as Markdown."""
    return _MARKDOWN.sub(r"\\\g<0>", text)
