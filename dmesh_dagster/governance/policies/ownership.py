"""Someone answers for a product, and someone uses it."""

import re
from collections.abc import Iterator

from dmesh_dagster.contracts.suggest import hint
from dmesh_dagster.governance.policy import Context, Miss, policy
from dmesh_dagster.mesh.model import Product

_ADDRESS = re.compile(r"\S@\S|\$\{")


@policy("owner", "block", "It names an owning team, and that team declares a contact.")
def owner(product: Product, context: Context) -> Iterator[Miss]:
    contract, teams = product.contract, context.mesh.teams
    place = contract.places.get("team", contract.place)
    if not contract.team and not contract.rest.get("team", {}).get("members"):
        yield Miss(place, f"It names no owner. Add `team: {{name: {product.team or '…'}}}`.")
    elif team := teams.get(product.team):
        contacts = (team.settings.oncall, team.settings.lead, team.settings.manager)
        if not any(c and (_ADDRESS.search(c.email or "") or any(c.notify)) for c in contacts):
            fix = "Add `oncall: {email: …}`."
            yield Miss(team.place, f"The team {team.name} has nobody to tell of a breach. {fix}")
    else:
        fix = hint(product.team, teams)
        yield Miss(place, f"Its owner has no file teams/{product.team}.yaml that loads. {fix}")


@policy("semantic-version", "block", "Its version is MAJOR.MINOR.PATCH.", fixed=True)
def semantic_version(product: Product, context: Context) -> Iterator[Miss]:
    return context.refused_for("version-not-semantic", product)


@policy("named-consumer", "warn", "A team has registered to use it, or a product is made from it.")
def named_consumer(product: Product, context: Context) -> Iterator[Miss]:
    used = context.mesh.consumers.get(product.key) or product.key in context.depended_on
    if not used and product.contract.status != "deprecated":
        fix = "List it under `consumes` in the file of the team that it is for."
        yield Miss(product.table.place, f"Nobody has registered to use {product.key}. {fix}")


@policy("required-properties", "block", "It has each custom property in `required_properties`.")
def required_properties(product: Product, context: Context) -> Iterator[Miss]:
    domain = context.mesh.domains.get(product.domain)
    own = domain.settings.required_properties if domain else ()
    for name in dict.fromkeys((*context.mesh.settings.required_properties, *own)):
        if product.custom(name) in (None, ""):
            fix = f"Add `{{property: {name}, value: …}}` to `customProperties`."
            yield Miss(product.contract.place, f"It lacks the required property {name}. {fix}")
