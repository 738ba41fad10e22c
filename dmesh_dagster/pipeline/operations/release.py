"""Publishing one refused batch in an emergency: one person asks, and another approves."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import Row

from dmesh_dagster.checks.report import Report
from dmesh_dagster.engines.batch import Batch
from dmesh_dagster.engines.staging import land, parquet_relation
from dmesh_dagster.engines.typed import from_relation
from dmesh_dagster.errors import DmeshError
from dmesh_dagster.pipeline.load import Load
from dmesh_dagster.pipeline.outcome import Outcome, Result
from dmesh_dagster.pipeline.publish import attempt_at, load_batch
from dmesh_dagster.pipeline.steps.build import hand_over
from dmesh_dagster.pipeline.steps.deletions import table_to_read
from dmesh_dagster.pipeline.steps.refusals import WHOLE_BATCH
from dmesh_dagster.pipeline.steps.waivers import Waiver
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state import audit
from dmesh_dagster.storage.state.attempts import latest

_REQUEST, _APPROVAL = "release-request", "release-approval"


def request_release(ws: Workspace, key: str, by: str, reason: str, now: datetime) -> Report:
    """Returns what the batch was refused for."""
    refusal = _refusal(ws, key)
    with ws.state.begin() as connection:
        details = {"attempt": refusal.id, "by": by, "reason": reason}
        audit.append(connection, _REQUEST, key, details, now)
    return Report.from_json(refusal.report)


def approve_release(ws: Workspace, key: str, by: str, now: datetime) -> Outcome:
    refusal, log = _refusal(ws, key), audit.audit_log.c
    with ws.state.begin() as connection:
        asked = list(audit.entries(connection, log.kind == _REQUEST, log.subject == key, last=1))
        request = asked[0].to_json()["details"] if asked else {}
        if request.get("attempt") != refusal.id:
            raise DmeshError(
                f"Nobody has asked to release the newest refused batch of {key}.",
                fix=f"Its owner asks with `dmesh release {key} --by NAME --reason TEXT`.",
            )
        if request["by"].casefold() == by.casefold():
            raise DmeshError(f"{by} asked for this release, so someone else must approve it.")
        audit.append(connection, _APPROVAL, key, {"attempt": refusal.id, "by": by}, now)
    waiver = Waiver(request["reason"], request["by"], by)
    attempt = replace(attempt_at(ws, key, now, None), partition=refusal.partition)
    return attempt.run(partial(load_batch, build=partial(_kept_batch, refusal.id), waiver=waiver))


def _refusal(ws: Workspace, key: str) -> Row[Any]:
    with ws.state.connect() as connection:
        last = latest(connection, key, Result.PUBLISHED, Result.REFUSED)
    if last is None or last.result != Result.REFUSED:
        raise DmeshError(f"The newest batch of {key} was not refused, so none can be released.")
    if not (ws.home / last.refused_batch).exists():
        raise DmeshError(f"The refused batch of {key} is not kept here.", fix="Run it again first.")
    if not (ws.home / last.refused_batch / WHOLE_BATCH).exists():
        raise DmeshError(
            f"The refused batch of {key} cannot be released.",
            fix="Wrong types or keys, missing columns and unapproved contracts must be fixed, "
            "as must SQL that runs on Trino.",
        )
    return last


def _kept_batch(attempt: int, load: Load) -> Batch:
    refusal = _refusal(load.ws, load.product.key)
    if refusal.id != attempt:
        raise DmeshError("Another batch was refused during the release.", fix="Ask again.")
    rows = parquet_relation([load.ws.home / refusal.refused_batch / WHOLE_BATCH])
    batch = from_relation(load.con, rows, table_to_read(load.product))
    return hand_over(load, land(load.con, batch, load.folder))
