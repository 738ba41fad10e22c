oncall: {email: finance-oncall@example.com}
lead: {email: finance-lead@example.com}
manager: {email: finance-manager@example.com}
consumes:
  - product: billing.subscriptions_v1
    purpose: Monthly revenue reporting
    columns: [plan, status, mrr_cents]
    used_in: [Revenue dashboard]
    freshness: 6 h
  - product: analytics.cohorts_v1
    purpose: Retention figures for the board
  - product: finance.board_report_v1
    purpose: Quarterly board meeting
    used_in: [Board deck]
