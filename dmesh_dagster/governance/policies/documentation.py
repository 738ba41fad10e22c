"""A stranger can tell what a product is, and how to use it."""

import re
from collections.abc import Iterator

from dmesh_dagster.governance.policy import Context, Miss, policy
from dmesh_dagster.governance.words import words
from dmesh_dagster.mesh.model import Product
from dmesh_dagster.phrases import listed

_SNAKE_CASE = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")


def _blank(text: str | None) -> bool:
    return (text or "").strip(" .\n").upper() in ("", "TODO", "TBD")


def _in_description(product: Product, message: str) -> Miss:
    return Miss(product.contract.places.get("description", product.contract.place), message)


@policy("descriptions", "warn", "It states its purpose, and describes every column.")
def descriptions(product: Product, context: Context) -> Iterator[Miss]:
    if _blank(product.contract.purpose):
        yield _in_description(product, "Say what it is for, in `description.purpose`.")
    if bare := [column for column in product.table.columns if _blank(column.description)]:
        names = listed([column.name for column in bare])
        yield Miss(bare[0].place, f"Give a `description` to {names}.")


@policy("grain", "warn", "It says what one row is.")
def grain(product: Product, context: Context) -> Iterator[Miss]:
    if _blank(product.table.grain):
        message = f"Say what one row of {product.table.name} is, in `dataGranularityDescription`."
        yield Miss(product.table.place, message)


@policy("example-query", "warn", "It shows a query to start from.")
def example_query(product: Product, context: Context) -> Iterator[Miss]:
    shown = re.search(r"\bselect\b.+\bfrom\b", product.contract.usage or "", re.I | re.DOTALL)
    if not shown and _blank(product.custom("exampleQuery")):
        message = "Show a query to start from, in the custom property `exampleQuery`."
        yield Miss(product.table.place, message)


@policy("limitations", "warn", "It states its known limitations.")
def limitations(product: Product, context: Context) -> Iterator[Miss]:
    if _blank(product.contract.limitations):
        yield _in_description(
            product, "Say what it cannot be used for, in `description.limitations`."
        )


@policy("naming", "warn", "Its domain, table and columns are named in snake_case.")
def naming(product: Product, context: Context) -> Iterator[Miss]:
    table = product.table
    named = [(product.domain, product.contract.place), (table.name, table.place)]
    named += [(column.name, column.place) for column in table.columns]
    if odd := [(name, place) for name, place in named if not _SNAKE_CASE.fullmatch(name)]:
        name, place = odd[0]
        better = "_".join(words(name))
        example = f", such as {better}" if _SNAKE_CASE.fullmatch(better) else ""
        names = listed([repr(name) for name, _ in odd])
        yield Miss(place, f"Name {names} in snake_case{example}.")
