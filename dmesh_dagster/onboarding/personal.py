"""Which columns of a draft are sensitive, so that none of their values is copied into it."""

import re
from collections.abc import Iterable

from dmesh_dagster.contracts.model import Column, DataType, Kind
from dmesh_dagster.governance.personal import guess_personal
from dmesh_dagster.governance.words import words
from dmesh_dagster.onboarding.draft import DraftColumn

EMAIL = r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"
# What most of a column's values must look like.
SHAPES = {
    "phone numbers": r"\+\d[\d ().-]{7,18}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}",
    "bank numbers": r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?"
    r"|[3-6]\d{3}(?:[ -]?\d{4}){3}",
    "government numbers": r"\d{3}-\d\d-\d{4}",
    "network addresses": r"\d{1,3}(?:\.\d{1,3}){3}",
}
_CONFIDENTIAL = re.compile(
    r"(^|_)(password|passwd|pwd|secret|token|api_key|pin|cvv|diagnosis|disease|medication)$"
)


def classify_by_name(column: DraftColumn, nested: Iterable[str] = ()) -> None:
    """`nested` holds the names of the fields inside it."""
    if column.sensitive:
        return None
    for name, kind in ((column.name, column.kind), *((name, None) for name in nested)):
        seems = "its name suggests" if name == column.name else "a field in it suggests"
        if guess := guess_personal(Column(name=name, type=DataType(kind=Kind(kind or "any")))):
            return column.guess("classification", "pii", f"{seems} {guess.what}")
        if _CONFIDENTIAL.search("_".join(words(name))):
            return column.guess("classification", "confidential", f"{seems} a secret")
    return None


def is_personal_value(text: str) -> bool:
    return any(re.fullmatch(shape, text) for shape in (EMAIL, *SHAPES.values()))
