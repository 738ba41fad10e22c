"""Personal data is classified, and stays so in what is made from it."""

from collections.abc import Iterator

from dmesh_dagster.contracts.model import Column
from dmesh_dagster.governance.access import view_for
from dmesh_dagster.governance.personal import guess_personal
from dmesh_dagster.governance.policy import Context, Miss, policy
from dmesh_dagster.governance.words import listed
from dmesh_dagster.mesh.model import Product, PythonBuild, SourceBuild, SqlBuild
from dmesh_dagster.mesh.origins import Origin

_CLASSIFY = "Add `classification: pii`, which masks it, or `internal` if it is not personal."


def _unclassified(column: Column) -> Iterator[Column]:
    if column.classification is None:
        yield column
        for part in (*column.type.fields, column.type.items):
            yield from _unclassified(part) if part else ()


def _guessed(product: Product, *, certain: bool) -> Iterator[Miss]:
    for column in (part for whole in product.table.columns for part in _unclassified(whole)):
        if not column.sensitive and (guess := guess_personal(column)) and guess.certain == certain:
            seems = "looks like" if certain else "may be"
            yield Miss(column.place, f"{column.name} {seems} {guess.what}. {_CLASSIFY}")


@policy(
    "personal-data",
    "block",
    "An email, phone, postal address, birth date, or government or bank number is classified.",
    private=True,
)
def personal_data(product: Product, context: Context) -> Iterator[Miss]:
    return _guessed(product, certain=True)


@policy(
    "possible-personal-data",
    "warn",
    "A column that may be personal, such as a name or an IP address, is classified.",
    private=True,
)
def possible_personal_data(product: Product, context: Context) -> Iterator[Miss]:
    return _guessed(product, certain=False)


@policy(
    "inherited-classification",
    "block",
    "A column made from a sensitive one is sensitive too, unless it only counts it.",
    private=True,
    of_build=True,
)
def inherited_classification(product: Product, context: Context) -> Iterator[Miss]:
    for column in product.table.columns:
        if not column.sensitive and (origins := _sensitive_origins(product, column, context)):
            why = " (a Python transform may use any)" * isinstance(product.build, PythonBuild)
            yield Miss(
                column.place,
                f"{column.name} is made from sensitive data: {listed(origins)}{why}. Give it a "
                "sensitive `classification`, or ask the privacy team for an exception.",
            )


def _sensitive_origins(product: Product, column: Column, context: Context) -> list[str]:
    build, name = product.build, column.name.lower()
    origins: frozenset[Origin] = frozenset()
    if isinstance(build, SqlBuild) and build.trace:
        origins = build.trace.output.column(name).revealed
    elif isinstance(build, SourceBuild) and column.classification is None:
        origins = frozenset({(f"source.{build.name}".lower(), name)})
    elif isinstance(build, PythonBuild):
        origins = frozenset((f"source.{source}".lower(), "*") for source in build.sources)
        origins |= {
            origin for origin in product.lineage[column.name] if _seen(product, origin, context)
        }
    found = set()
    for table, read in origins:
        if other := context.mesh.declared(table):
            found |= {
                f"{table}.{c.name}" for c in other.table.columns if c.sensitive and c.name == read
            }
        # A source has no contract, but another product may have classified its column.
        elif known := context.sensitive_sources.get(
            (product.domain, table, name if read == "*" else read)
        ):
            found.add(known)
    return sorted(found)


def _seen(product: Product, origin: Origin, context: Context) -> bool:
    other = context.mesh.declared(origin[0])
    access = other and view_for(context.mesh, other, product.team)
    return bool(access and origin[1] in access.columns and origin[1] not in access.masked)


@policy(
    "masked-input", "warn", "Its SQL uses no column that is masked for its team.", of_build=True
)
def masked_input(product: Product, context: Context) -> Iterator[Miss]:
    for read in product.reads:
        if other := context.mesh.declared(read.name):
            for name in sorted(
                view_for(context.mesh, other, product.team).masked & {*read.columns}
            ):
                yield Miss(
                    read.columns[name],
                    f"{other.key}.{name} is masked for {product.team}, so it reads as NULL. "
                    f"Leave it out, or ask {other.team} for a grant.",
                )
