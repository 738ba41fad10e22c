"""Short, stable names for changes. Approvals in users' repositories hold them."""

import hashlib
import json
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from decimal import Decimal


def fingerprint(*parts: object) -> str:
    # 80 bits, so that nobody can search for a second change that an approval also fits.
    return hashlib.sha256(_text(parts).encode()).hexdigest()[:20]


def _text(value: object) -> str:
    return json.dumps(value, default=_plain, sort_keys=True)


def _plain(value: object) -> object:
    if is_dataclass(value):
        # Unset fields are left out, so that a field added in a later release changes nothing.
        held = ((field, getattr(value, field.name)) for field in fields(value) if field.compare)
        return {field.name: item for field, item in held if item not in (field.default, {})}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(map(_text, value))
    return str(value.normalize() if isinstance(value, Decimal) else value)
