"""The search index. It is a script, since a page that is opened as a file may fetch no JSON."""

import json
from collections.abc import Iterator

from dmesh_dagster.catalog.addresses import page_of
from dmesh_dagster.catalog.pages.facts import Facts
from dmesh_dagster.catalog.pages.words import count, look

_Entry = tuple[str, str, str, str, str, str]  # kind, name, where, text, other words, page


def search_index(facts: Facts) -> str:
    return f"window.dmeshIndex = {json.dumps(list(_entries(facts)), separators=(',', ':'))};\n"


def _entries(facts: Facts) -> Iterator[_Entry]:
    for key, each in facts.products.items():
        product = each.product
        words = [each.title, product.team, *sorted(product.contract.tags | product.table.tags)]
        where = [look(each.status.health).word, *{product.contract.status} - {"active"}]
        yield "product", key, ", ".join(where), each.purpose, " ".join(words), each.page
        for field in each.fields:
            words = [field.title or "", *field.column.synonyms, *sorted(field.column.tags)]
            words += (str(member.value) for member in field.values)
            text, page = field.column.description or "", f"{each.page}#{field.anchor}"
            yield "column", field.path, key, text, " ".join(words).strip(), page
    for term in facts.terms:
        if term.kind != "shared column":
            page = f"glossary.html#{term.anchor}"
            yield "term", term.name, "", next(iter(term.meanings)), " ".join(term.synonyms), page
    for team in facts.mesh.teams:
        owns = f"Owns {count(len(facts.owned.get(team, ())), 'product')}"
        yield "team", team, "", owns, "", page_of("team", team)
    for name in facts.domains:
        domain = facts.mesh.domains.get(name)
        about = domain.settings.description if domain else None
        yield "domain", name, "", about or "", "", page_of("domain", name)
    for node in facts.dashboards:
        yield "dashboard", node.label, node.group, "", "", node.page or ""
