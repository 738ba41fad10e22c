"""Stands in for the company's systems: the same rows every time, with times up to this hour.

To see what dmesh does about a fault, name it in faults.txt beside this file:

    grace_period   billing invents a status, for 847 subscriptions worth $31,400 a month
    bridge_gap     the bridge maps only 73% of the legacy accounts that workflows uses
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from uuid import NAMESPACE_DNS, uuid5

import pyarrow as pa

CUSTOMERS = 8_000
SUBSCRIPTIONS = 10_000
LEGACY_ACCOUNTS = 6_000  # numbered from FIRST_ACCOUNT; the last 2% belong to no customer
FIRST_ACCOUNT = 100_000
RUNS = 30_000

PRICES = {"STARTER": 2_000, "TEAM": 5_000, "BUSINESS": 20_000}
STATUSES = {"ACTIVE": 70, "TRIAL": 8, "PAST_DUE": 4, "CANCELLED": 12, "CHURNED": 6}
IN_GRACE = {"STARTER": 365, "TEAM": 482}


def customers() -> pa.Table:
    chance, now = Random(1), _this_hour()
    return pa.Table.from_pylist(
        [
            {
                "customer_id": _customer_id(number),
                "company_name": f"Company {number}",
                "contact_email": f"contact@company{number}.example.com",
                "region": chance.choices(["AMER", "EMEA", "APAC"], [5, 3, 2])[0],
                "signed_up_at": now - _age(number),
                "updated_at": now - _age(number) * (number % 100) / 100,
            }
            for number in range(CUSTOMERS)
        ]
    )


def subscriptions() -> pa.Table:
    chance, now = Random(2), _this_hour()
    left_to_move = dict(IN_GRACE) if _has_fault("grace_period") else {}
    rows = []
    for number in range(SUBSCRIPTIONS):
        customer = number % CUSTOMERS
        plan = chance.choices(list(PRICES), [5, 4, 1])[0]
        status = chance.choices(list(STATUSES), list(STATUSES.values()))[0]
        if status == "ACTIVE" and left_to_move.get(plan):
            left_to_move[plan] -= 1
            status = "GRACE_PERIOD"
        held_for = _age(customer) * chance.uniform(0.5, 1)
        rows.append(
            {
                "subscription_id": f"sub_{number:06}",
                "billing_account": _billing_account(customer),
                "status": status,
                "plan": plan,
                "mrr_cents": PRICES[plan],
                "billing_email": f"invoices@company{customer}.example.com",
                "started_at": now - held_for,
                "updated_at": now - held_for * (number % 100) / 100,
            }
        )
    return pa.Table.from_pylist(rows)


def workflow_runs() -> pa.Table:
    chance, now = Random(3), _this_hour()
    return pa.Table.from_pylist(
        [
            {
                "run_id": RUNS - number,
                "legacy_account_id": FIRST_ACCOUNT + number % LEGACY_ACCOUNTS,
                "outcome": chance.choices(["SUCCEEDED", "FAILED", "TIMED_OUT"], [94, 5, 1])[0],
                "duration_ms": round(chance.lognormvariate(7, 1)),
                "finished_at": now - timedelta(days=30) * number / RUNS,
            }
            for number in range(RUNS)
        ]
    )


def customer_keys() -> pa.Table:
    mapped = LEGACY_ACCOUNTS * (73 if _has_fault("bridge_gap") else 98) // 100
    holders = Random(4).sample(range(CUSTOMERS), LEGACY_ACCOUNTS)[:mapped]
    accounts = {customer: FIRST_ACCOUNT + index for index, customer in enumerate(holders)}
    return pa.Table.from_pylist(
        [
            {
                "customer_id": _customer_id(number),
                "billing_account": _billing_account(number),
                "legacy_account_id": accounts.get(number),
            }
            for number in range(CUSTOMERS)
        ]
    )


def _has_fault(name: str) -> bool:
    faults = Path(__file__).with_name("faults.txt")
    return faults.exists() and name in faults.read_text().split()


def _this_hour() -> datetime:
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0)


def _age(customer: int) -> timedelta:
    """Customers have signed up steadily for a year."""
    return timedelta(days=365) * customer / CUSTOMERS


def _customer_id(number: int) -> str:
    return str(uuid5(NAMESPACE_DNS, f"company{number}.example.com"))


def _billing_account(number: int) -> str:
    return f"acct_{(number + 1) * 2_654_435_761 % 2**32:08x}"
