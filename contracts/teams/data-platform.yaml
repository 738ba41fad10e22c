oncall: {email: data-platform-oncall@example.com}
lead: {email: data-platform-lead@example.com}
manager: {email: data-platform-manager@example.com}
consumes:
  - product: customers.customers_v1
    purpose: Check that the bridge maps only to customers that exist
    columns: [customer_id]
