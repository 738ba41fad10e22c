team: finance
description: Revenue, and what the board is told.
products:
  # With no schedule, a product refreshes when its inputs do.
  mrr_v1:
    monitoring:
      reconcile:
        query: |
          select sum(mrr_cents) as sum_mrr_cents
          from billing.subscriptions_v1
          where status not in ('TRIAL', 'CANCELLED', 'CHURNED')
  board_report_v1:
    inputs: [finance.mrr_v1, analytics.cohorts_v1]
    refuse_provisional: true
    monitoring:
      reconcile:
        query: select sum(mrr_cents) as sum_mrr_cents from finance.mrr_v1
