"""Each parameter of `build` is one of the `inputs` in domain.yaml."""

import pandas as pd


def build(mrr: pd.DataFrame, cohorts: pd.DataFrame) -> pd.DataFrame:
    customers = cohorts["customers"].sum()
    figures = {
        "mrr_cents": mrr["mrr_cents"].sum(),
        "customers": customers,
        "paying_percent": round(100 * cohorts["paying_customers"].sum() / customers, 1),
        "active_percent": round(100 * cohorts["active_customers"].sum() / customers, 1),
    }
    return pd.DataFrame([figures])
