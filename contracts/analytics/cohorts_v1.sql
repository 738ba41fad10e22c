-- Billing and workflows each have a key of their own, so both go through the bridge.
with paying as (
    select distinct bridge.customer_id
    from billing.subscriptions_v1 as subscriptions
    join identity.customer_keys_v1 as bridge using (billing_account)
    where subscriptions.status in ('ACTIVE', 'PAST_DUE')
),

active as (
    select distinct bridge.customer_id
    from workflows.runs_v1 as runs
    join identity.customer_keys_v1 as bridge using (legacy_account_id)
)

select
    cast(date_trunc('month', customers.signed_up_at) as date) as cohort_month,
    count(*) as customers,
    count(paying.customer_id) as paying_customers,
    count(active.customer_id) as active_customers
from customers.customers_v1 as customers
left join paying on paying.customer_id = customers.customer_id
left join active on active.customer_id = customers.customer_id
group by cohort_month
