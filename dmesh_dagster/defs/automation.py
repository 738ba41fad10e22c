"""When each product runs: on its schedule, after its inputs, or at its contract's frequency."""

from collections.abc import Callable, Iterator
from datetime import timedelta

import dagster as dg
from cronsim import CronSim

from dmesh_dagster.defs.names import asset_key, step_name
from dmesh_dagster.defs.specs import partitions_of
from dmesh_dagster.mesh.model import Mesh, Product

# A product whose input is missing or refused is held back when it runs, from dmesh's own
# record. Dagster's would stall it for good on one empty partition or one failed warning.
_AFTER_INPUTS = dg.AutomationCondition.eager().without(~dg.AutomationCondition.any_deps_missing())

# The longest first. Each is the longest gap that its cron expression leaves.
_CADENCES = [
    (timedelta(days=365), "0 0 1 1 *"),
    (timedelta(days=90), "0 0 1 */3 *"),
    (timedelta(days=28), "0 0 1 * *"),
    (timedelta(days=7), "0 0 * * 1"),
    (timedelta(days=1), "0 0 * * *"),
    *((timedelta(hours=hours), f"0 */{hours} * * *") for hours in (12, 8, 6, 4, 3, 2)),
    (timedelta(hours=1), "0 * * * *"),
    *((timedelta(minutes=minutes), f"*/{minutes} * * * *") for minutes in (30, 20, 15, 10, 5, 2)),
]


def cron_of(product: Product) -> str | None:
    if product.settings.schedule or product.inputs:
        return product.settings.schedule
    slas = product.contract.slas_of(product.table, "frequency")
    every = min((sla.duration for sla in slas if sla.duration), default=None)
    if every is None:
        return None
    return next((cron for gap, cron in _CADENCES if gap <= every), "* * * * *")


def condition_of(product: Product) -> dg.AutomationCondition[dg.AssetKey] | None:
    return _AFTER_INPUTS if product.inputs and not product.settings.schedule else None


def schedules(mesh: Mesh) -> Iterator[dg.ScheduleDefinition]:
    for cron, products in _runs(mesh):
        others = f"_and_{len(products) - 1}_more" if len(products) > 1 else ""
        name = step_name(products[0].key) + others
        partitions = partitions_of(products[0])
        yield dg.ScheduleDefinition(
            name=name,
            cron_schedule=cron,
            execution_timezone="UTC",
            default_status=dg.DefaultScheduleStatus.RUNNING,
            job=dg.define_asset_job(
                f"publish_{name}",
                selection=[asset_key(product.key) for product in products],
                executor_def=dg.in_process_executor,
            ),
            execution_fn=_periods_due(cron, partitions) if partitions else None,
        )


def _runs(mesh: Mesh) -> list[tuple[str, list[Product]]]:
    """Related products on one cron expression share a run, or they would race each other."""
    crons = {
        key: cron for key, each in mesh.products.items() if each.build and (cron := cron_of(each))
    }
    alone = {key for key in crons if partitions_of(mesh.products[key])}
    runs = {key: [key] for key in crons}
    for key, cron in crons.items():
        for other in mesh.products[key].dependencies:
            if crons.get(other) == cron and not {key, other} & alone and key not in runs[other]:
                joined = runs[other] + runs[key]
                runs.update(dict.fromkeys(joined, joined))
    return [
        (crons[key], [mesh.products[member] for member in members])
        for key, members in runs.items()
        if members[0] == key
    ]


def _periods_due(
    cron: str, partitions: dg.TimeWindowPartitionsDefinition
) -> Callable[[dg.ScheduleEvaluationContext], Iterator[dg.RunRequest]]:
    def requests(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        """The periods that ended since the last tick, or else the one under way."""
        now = context.scheduled_execution_time
        names = partitions.get_partition_keys(current_time=now)
        last_tick = next(CronSim(cron, now, reverse=True)).replace(minute=0)
        first = last_tick.strftime(partitions.fmt)  # names sort as their periods do
        for name in [name for name in names[:-1] if name >= first] or names[-1:]:
            yield dg.RunRequest(run_key=name, partition_key=name)

    return requests
