"""A planned pause reaches what is made from the paused table, which can get no new data."""

from collections.abc import Mapping
from dataclasses import replace

from dmesh_dagster.mesh.model import Product
from dmesh_dagster.mesh.promises import Promise, promises

_NEED_NEW_DATA = ("freshness", "completeness")


def all_inputs(products: Mapping[str, Product], product: Product) -> list[str]:
    """The tables that its rows come from, however indirectly, the nearest first."""
    found = dict.fromkeys(product.inputs)
    waiting = list(found)
    while waiting:
        if upstream := products.get(waiting.pop(0)):
            waiting += [key for key in upstream.inputs if key not in found]
            found |= dict.fromkeys(upstream.inputs)
    return list(found)


def with_inputs_pauses(products: Mapping[str, Product], product: Product) -> list[Promise]:
    """Its promises. It must still be available, and agree with its source."""
    inherited = tuple(
        pause.model_copy(update={"reason": f"its input {key} is paused: {pause.reason}"})
        for key in all_inputs(products, product)
        if key in products
        for pause in products[key].settings.monitoring.pauses
    )
    return [
        replace(each, calendar=replace(each.calendar, pauses=each.calendar.pauses + inherited))
        if inherited and each.kind in _NEED_NEW_DATA
        else each
        for each in promises(product)
    ]
