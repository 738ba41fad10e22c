"""Publishes products through Dagster, in this process."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import dagster as dg

from dmesh_dagster.defs.assets import DUCKDB, Steps, default_duckdb
from dmesh_dagster.defs.instance import open_instance
from dmesh_dagster.defs.records import alive, reconcile
from dmesh_dagster.pipeline.listing import listed_products
from dmesh_dagster.pipeline.outcome import Outcome, Result
from dmesh_dagster.pipeline.publish import record_failure, record_skip

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialize(steps: Steps, keys: Sequence[str], partition: str | None = None) -> list[Outcome]:
    """The outcome of each product, in the order of `keys`."""
    if not keys:
        return []
    ws, run_id, outcomes = steps.ws, str(uuid.uuid4()), dict[str, Outcome]()

    def ended(outcome: Outcome) -> None:
        outcomes[outcome.table] = outcome
        steps.on_outcome(outcome)

    products = listed_products(steps.ws)
    watched = replace(steps, on_outcome=ended, partitioned=partition is not None)
    job = dg.Definitions(
        assets=[watched.asset(key, products[key], position) for position, key in enumerate(keys)],
        resources={DUCKDB: default_duckdb()},
        jobs=[dg.define_asset_job("dmesh_run", executor_def=dg.in_process_executor)],
    ).resolve_job_def("dmesh_run")
    with open_instance(ws.home) as instance:
        reconcile(ws, instance, steps.now or datetime.now(UTC), keys)
        with alive(ws, run_id):
            result = job.execute_in_process(
                _QUIET, instance, partition_key=partition, raise_on_error=False, run_id=run_id
            )
    now = steps.now or datetime.now(UTC)
    for key in keys:
        if key in outcomes:
            continue
        product = products[key]
        inputs = [
            outcomes[name] for name in (product.inputs if product else ()) if name in outcomes
        ]
        held = next((each for each in inputs if each.result is not Result.PUBLISHED), None)
        if held:
            ended(record_skip(ws, key, held.table, now=now, run_id=run_id))
        else:
            cause = f"Dagster did not finish its step. See run {result.run_id} in `dmesh dev`."
            ended(record_failure(ws, key, cause, now=now, run_id=run_id))
    return [outcomes[key] for key in keys]
