with classified as (
    select
        plan,
        mrr_cents,
        -- Every status has a branch, and a new one fails the run instead of dropping out of revenue.
        case
            when status in ('ACTIVE', 'PAST_DUE') then true
            when status in ('TRIAL', 'CANCELLED', 'CHURNED') then false
            else error('Finance has not classified the status ' || status)
        end as is_paying
    from billing.subscriptions_v1
)

select plan, count(*) as subscriptions, sum(mrr_cents) as mrr_cents
from classified
where is_paying
group by plan
