oncall: {email: analytics-oncall@example.com}
lead: {email: analytics-lead@example.com}
manager: {email: analytics-manager@example.com}
consumes:
  - product: customers.customers_v1
    purpose: Group customers by the month in which they signed up
    columns: [customer_id, signed_up_at]
  - product: billing.subscriptions_v1
    purpose: Tell which customers pay
    columns: [billing_account, status]
  - product: workflows.runs_v1
    purpose: Tell which customers use the product
    columns: [legacy_account_id]
  - product: identity.customer_keys_v1
    purpose: Join billing and usage to customers
  - product: finance.mrr_v1
    purpose: Show revenue beside retention
    used_in: [Growth dashboard]
