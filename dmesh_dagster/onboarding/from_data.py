"""A draft from a source's data, tried on that same data."""

from datetime import datetime
from pathlib import Path

from dmesh_dagster.checks.render import describe_violation
from dmesh_dagster.checks.validate import validate_batch
from dmesh_dagster.contracts.loader import parse
from dmesh_dagster.contracts.model import Contract
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.duckdb import explained, one_row
from dmesh_dagster.engines.staging import typed_select
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.onboarding.column_types import draft_types
from dmesh_dagster.onboarding.draft import Draft, contract_text
from dmesh_dagster.onboarding.personal import is_personal_value
from dmesh_dagster.onboarding.profile import guess_rules
from dmesh_dagster.onboarding.source import Source


def draft_from_data(source: Source, now: datetime) -> Draft:
    with explained("Cannot draft a contract from the data"):
        draft = draft_types(source)
        names = [column.name for column in draft.columns]
        if any(map(is_personal_value, names)) or all(name[:1].isdigit() for name in names):
            fix = "Add a line that names the columns, or point at it with --header-line."
            raise DmeshError("The first row holds data, not names.", fix=fix)
        batch = _read(source, draft)
        (table,) = _contract(draft).tables
        guess_rules(source.con, f"({typed_select(batch, table)})", draft, now)
    contract = _contract(draft)
    report = validate_batch(
        source.con, contract, contract.tables[0], batch, now=now, freshness=True
    )
    draft.to_do += (
        f"The data breaks the draft. {describe_violation(violation)}"
        for violation in report.violations
    )
    return draft


def _contract(draft: Draft) -> Contract:
    loaded = parse(contract_text(draft, "draft", "draft", "draft"), Path("draft"), in_mesh=True)
    if loaded.contract is None:
        raise DmeshError(" ".join(finding.message for finding in loaded.findings))
    return loaded.contract


def _read(source: Source, draft: Draft) -> Batch:
    """The data as a run will read it. A column that does not fit its type after all loses it."""
    batch = source.read(_contract(draft).tables[0])
    misfits = [
        f"count(*) FILTER (({field.raw}) IS NOT NULL AND ({field.value}) IS NULL)"
        for field in batch.fields.values()
    ]
    rows, *counts = one_row(
        source.con, f"SELECT count(*), {', '.join(misfits)} FROM {batch.relation}"
    )
    if not rows:
        raise DmeshError("There are no rows to draft from.", fix="Give it a typical batch.")
    unfit = [draft.column(name) for name, count in zip(batch.fields, counts, strict=True) if count]
    for column in unfit:
        column.drop(
            "logicalType", "physicalType", "logicalTypeOptions", "properties", "items", "map"
        )
        draft.to_do.append(f"No one type fits every value of {column.name}. Give it a logicalType.")
    return _read(source, draft) if unfit else batch
