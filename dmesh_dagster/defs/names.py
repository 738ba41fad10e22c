"""Users' names and text, in the forms that Dagster accepts."""

import hashlib
import re
import unicodedata

import dagster as dg

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_]+")
# An underscore inside a word is not emphasis, and escaping it would spoil every column name.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~#]|&(?=\w+;)|(?<![^\W_])_|_(?![^\W_])")


def safe_name(text: str) -> str:
    """The text itself if Dagster allows it. Otherwise a digest keeps `x.y` apart from `x_y`."""
    if text and not _NOT_IN_A_NAME.search(text):
        return text
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    digest = hashlib.sha256(text.encode()).hexdigest()[:6]
    return f"{_NOT_IN_A_NAME.sub('_', unaccented).strip('_')}_{digest}"


def asset_key(table: str) -> dg.AssetKey:
    """billing.subscriptions_v1 is the asset billing/subscriptions_v1."""
    parts = table.split(".", 1)
    return dg.AssetKey(
        [part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else safe_name(part) for part in parts]
    )


def step_name(table: str) -> str:
    return "__".join(safe_name(part) for part in table.split(".", 1))


def as_text(text: str) -> str:
    """For a field that the UI renders as Markdown."""
    return _MARKDOWN.sub(r"\\\g<0>", text)
